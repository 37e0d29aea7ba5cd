// How the adapter computes a custom op whose meaning it knows.
//
// Values decide which bytes such an op uses, as a page table does. So each run has two parts. The
// first reads only the op's tables, and lists the views that it will use. The device checks that
// those are known, and only then runs the second, which computes. The views are the footprint.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "python/adapter/native/tensors.h"

namespace racecheck::pytorch {

// An op's arguments and results, with CPU tensors in the place of the device's.
struct Arguments {
  // None if the schema has no such argument.
  c10::IValue operator[](std::string_view name) const {
    const std::optional<int> place = schema.argumentIndexWithName(name);
    return place ? inputs[*place] : c10::IValue();
  }
  bool Has(std::string_view name) const { return !(*this)[name].isNone(); }
  at::Tensor TensorNamed(std::string_view name) const { return (*this)[name].toTensor(); }
  // Any other tensor would be missing from the footprint.
  void RefuseTensorsBut(std::initializer_list<std::string_view> known) const {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const std::string& name = schema.arguments()[i].name();
      const bool has_tensor =
          inputs[i].isTensor() ? inputs[i].toTensor().defined() : inputs[i].isTensorList();
      TORCH_CHECK(!has_tensor || std::ranges::count(known, name) != 0, "a call with `", name,
                  "` is not computed");
    }
  }

  const c10::FunctionSchema& schema;
  const std::vector<c10::IValue>& inputs;
  const std::vector<c10::IValue>& outputs;
};

class Plan {
 public:
  // Each returns the view that it is given.
  at::Tensor Read(const at::Tensor& view) { return Use(view, log::TensorUse::kRead); }
  at::Tensor Write(const at::Tensor& view) { return Use(view, log::TensorUse::kWrite); }
  at::Tensor Update(const at::Tensor& view) { return Use(view, log::TensorUse::kReadWrite); }

  std::vector<std::int64_t> ReadIntegers(const at::Tensor& table) {
    const at::Tensor values = Read(table).to(at::kLong).contiguous();
    const auto* first = values.const_data_ptr<std::int64_t>();
    return {first, first + values.numel()};
  }

  // Adds to the second part.
  void Then(std::function<void()> step) { steps_.push_back(std::move(step)); }

  const Tensors& views() const { return views_; }
  void Run() const {
    for (const auto& step : steps_) step();
  }

 private:
  at::Tensor Use(const at::Tensor& view, log::TensorUse::Mode mode) {
    if (view.numel() != 0) AddView(view, mode, 0, views_);
    return view;
  }

  Tensors views_;
  std::vector<std::function<void()>> steps_;
};

// It throws for an index that is out of range, and for an option that it does not compute.
using Planner = void (*)(const Arguments& arguments, Plan& plan);

}  // namespace racecheck::pytorch
