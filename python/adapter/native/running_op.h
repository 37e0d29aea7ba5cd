// A PyTorch op from its start to its end, as the parts of the adapter share it.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "capture/host/adapter.h"

namespace racecheck::pytorch {

// What is kept of each overload, for good.
struct Schema {
  explicit Schema(c10::FunctionSchema schema)
      : full(std::move(schema)), is_aten(full.name().starts_with("aten::")) {}

  // "add_" for aten::add_, and nothing for a custom op.
  std::string_view aten_name() const {
    return is_aten ? std::string_view(full.name()).substr(std::string_view("aten::").size()) : "";
  }

  const c10::FunctionSchema full;
  const bool is_aten;
};

struct RunningOp : at::ObserverContext, probe::Operation {
  struct Block {
    std::uint64_t address = 0;
    std::uint64_t size = 0;
  };

  // The thread's innermost one, or null.
  static RunningOp* Current() { return static_cast<RunningOp*>(probe::CurrentOperation()); }

  // Null if the schema has no such argument.
  const c10::IValue* Input(std::string_view argument) const {
    const std::optional<int> place = schema->full.argumentIndexWithName(argument);
    return place ? &inputs[*place] : nullptr;
  }
  bool IsSet(std::string_view flag) const {
    const c10::IValue* value = Input(flag);
    return value != nullptr && value->isBool() && value->toBool();
  }
  bool is_inside_aten() const { return parent != nullptr && parent->schema->is_aten; }

  const Schema* schema = nullptr;
  RunningOp* parent = nullptr;
  std::vector<c10::IValue> inputs;  // In the schema's order.
  // These three cover the ops inside it, if it is ATen's.
  std::vector<Block> allocated;
  std::vector<const c10::StorageImpl*> written;
  std::vector<std::uint32_t> uncomputed;  // Their ids.
};

// Calls `visit` on a tensor, or on each of a list, if it is an ordinary one on a GPU.
template <typename Visit>
void ForEachDeviceTensor(const c10::IValue& value, const Visit& visit) {
  if (value.isList()) {
    for (const c10::IValue& element : value.toListRef()) ForEachDeviceTensor(element, visit);
  }
  if (!value.isTensor()) return;
  const at::Tensor& tensor = value.toTensor();
  const bool is_ordinary = tensor.defined() && !tensor.key_set().has(c10::DispatchKey::Python) &&
                           tensor.key_set().has_all(c10::DispatchKeySet(c10::DispatchKey::CUDA));
  if (is_ordinary && tensor.has_storage() && !tensor.is_nested()) visit(tensor);
}

}  // namespace racecheck::pytorch
