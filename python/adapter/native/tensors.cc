#include "python/adapter/native/tensors.h"

#include <algorithm>
#include <initializer_list>
#include <map>

namespace racecheck::pytorch {
namespace {

using log::TensorUse;
// The index that picks positions along an axis of `self`.
using IndexByAxis = std::map<std::int64_t, at::Tensor>;

bool IsAnyOf(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

// "scatter" for scatter and scatter_.
std::string_view FamilyOf(const RunningOp& op) {
  std::string_view name = op.schema->aten_name();
  if (name.ends_with('_')) name.remove_suffix(1);
  return name;
}

// A schema says that an op changes `self`, and not whether it reads it first.
bool OnlyOverwrites(const RunningOp& op) {
  return IsAnyOf(FamilyOf(op),
                 {"_foreach_copy", "_foreach_zero", "_index_put_impl", "bernoulli", "cauchy",
                  "copy", "exponential", "fill", "geometric", "index_copy", "index_fill",
                  "log_normal", "normal", "put", "random", "scatter", "uniform", "zero"}) &&
         !op.IsSet("accumulate") && op.Input("reduce") == nullptr;
}

TensorUse::Mode ModeOf(const RunningOp& op, const c10::Argument& argument) {
  if (argument.is_out()) return TensorUse::kWrite;
  if (argument.alias_info() != nullptr && argument.alias_info()->isWrite()) {
    return OnlyOverwrites(op) ? TensorUse::kWrite : TensorUse::kReadWrite;
  }
  // Batch normalisation updates these, though its schema does not say so.
  const bool is_updated = argument.name().starts_with("running_") && op.IsSet("training");
  return is_updated ? TensorUse::kReadWrite : TensorUse::kRead;
}

// Whether values decide which of the argument's elements the op uses.
bool IsUsedPartly(const RunningOp& op, std::string_view argument) {
  if (!op.schema->is_aten) return true;
  const std::string_view family = FamilyOf(op);
  if (family.starts_with("scatter")) return argument == "self" || argument == "src";
  if (family.starts_with("_embedding_bag")) return argument == "weight";
  if (family.starts_with("grid_sampler")) return argument == "input";
  if (family.ends_with("grouped_mm")) return true;
  if (family == "masked_scatter") return argument == "source";
  if (IsAnyOf(argument, {"boundaries", "sorted_sequence"})) return true;
  return argument == "self" && (family.starts_with("index") || family.starts_with("nll_loss") ||
                                IsAnyOf(family, {"_index_put_impl", "embedding_renorm", "gather",
                                                 "put", "take", "tril", "triu"}));
}

bool IsIndex(const at::Tensor& tensor) {
  return tensor.is_cuda() &&
         (tensor.scalar_type() == at::kLong || tensor.scalar_type() == at::kInt);
}

// gather and scatter take whole slices if their index is one list, repeated along the other axes.
bool PicksWholeSlices(const at::Tensor& self, std::int64_t axis, const at::Tensor& index) {
  if (index.dim() != self.dim()) return false;
  for (std::int64_t other = 0; other < self.dim(); ++other) {
    const bool fits = index.size(other) == 1 || index.stride(other) == (other == axis ? 1 : 0);
    if (!fits || (other != axis && index.size(other) != self.size(other))) return false;
  }
  return true;
}

// Empty unless lists of integers on the device say exactly which slices of `self` the op uses.
IndexByAxis IndicesOf(const RunningOp& op, const at::Tensor& self) {
  const std::string_view family = FamilyOf(op);
  IndexByAxis indices;
  if (family == "index" || family == "_index_put_impl") {
    std::int64_t axis = 0;
    for (const c10::IValue& index : op.Input("indices")->toListRef()) {
      if (index.isTensor() && index.toTensor().defined()) indices[axis] = index.toTensor();
      ++axis;
    }
    const auto is_like_first = [&](const auto& entry) {
      const at::Tensor& index = entry.second;
      return IsIndex(index) && index.is_contiguous() &&
             index.sizes() == indices.begin()->second.sizes();
    };
    return std::ranges::all_of(indices, is_like_first) ? indices : IndexByAxis();
  }
  const c10::IValue* index = op.Input("index");
  const c10::IValue* dim = op.Input("dim");
  if (index == nullptr || dim == nullptr || !dim->isInt() || self.dim() == 0) return {};
  const std::int64_t axis = (dim->toInt() + self.dim()) % self.dim();
  const bool is_list = family.starts_with("index")
                           ? index->toTensor().is_contiguous()
                           : PicksWholeSlices(self, axis, index->toTensor());
  if (is_list && IsIndex(index->toTensor())) indices[axis] = index->toTensor();
  return indices;
}

// The indices follow it.
void AddIndexedView(const RunningOp& op, const at::Tensor& self, TensorUse::Mode mode,
                    Tensors& tensors) {
  const std::size_t first_axis = tensors.axes.size();
  AddView(self, mode, TensorUse::kPartly, tensors);
  for (const auto& [axis, index] : IndicesOf(op, self)) {
    if (axis < 0 || axis >= self.dim() || index.numel() == 0) continue;
    AddView(index, TensorUse::kRead, TensorUse::kIndex, tensors);
    tensors.axes[first_axis + axis].index = tensors.uses.size();
  }
}

bool HasOnlyOrdinaryTensors(const c10::IValue& value) {
  if (value.isList()) return std::ranges::all_of(value.toListRef(), HasOnlyOrdinaryTensors);
  if (!value.isTensor() || !value.toTensor().defined()) return true;
  bool is_ordinary = value.toTensor().is_cpu() && value.toTensor().has_storage();
  ForEachDeviceTensor(value, [&](const at::Tensor&) { is_ordinary = true; });
  return is_ordinary;
}

}  // namespace

void AddView(const at::Tensor& tensor, TensorUse::Mode mode, int flags, Tensors& tensors) {
  const std::uint64_t element_bytes = tensor.element_size();
  tensors.uses.push_back(
      {probe::Word(tensor.const_data_ptr()), static_cast<std::uint32_t>(element_bytes), mode,
       static_cast<std::uint8_t>(flags), static_cast<std::uint16_t>(tensor.dim())});
  for (std::int64_t axis = 0; axis < tensor.dim(); ++axis) {
    tensors.axes.push_back(
        {static_cast<std::uint64_t>(tensor.size(axis)), tensor.stride(axis) * element_bytes});
  }
}

bool IsInput(const RunningOp& op, const at::Tensor& output) {
  bool found = false;
  for (const c10::IValue& input : op.inputs) {
    ForEachDeviceTensor(input, [&](const at::Tensor& tensor) { found |= tensor.is_same(output); });
  }
  return found;
}

Tensors TensorsOf(const RunningOp& op, const std::vector<c10::IValue>& outputs) {
  Tensors tensors;
  tensors.are_all = std::ranges::all_of(op.inputs, HasOnlyOrdinaryTensors) &&
                    std::ranges::all_of(outputs, HasOnlyOrdinaryTensors);
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    const c10::Argument& argument = op.schema->full.arguments()[i];
    ForEachDeviceTensor(op.inputs[i], [&](const at::Tensor& tensor) {
      if (tensor.numel() == 0) return;
      const TensorUse::Mode mode = ModeOf(op, argument);
      tensors.has_overwritten_input |=
          mode != TensorUse::kWrite &&
          std::ranges::count(op.written, tensor.storage().unsafeGetStorageImpl()) != 0;
      const bool is_partly = IsUsedPartly(op, argument.name());
      if (is_partly && op.schema->is_aten && argument.name() == "self") {
        return AddIndexedView(op, tensor, mode, tensors);
      }
      AddView(tensor, mode, is_partly ? TensorUse::kPartly : 0, tensors);
    });
  }
  const int result_flags = TensorUse::kNew | (op.schema->is_aten ? 0 : TensorUse::kPartly);
  for (const c10::IValue& output : outputs) {
    ForEachDeviceTensor(output, [&](const at::Tensor& tensor) {
      if (tensor.numel() == 0 || IsInput(op, tensor)) return;
      AddView(tensor, TensorUse::kWrite, result_flags, tensors);
    });
  }
  return tensors;
}

}  // namespace racecheck::pytorch
