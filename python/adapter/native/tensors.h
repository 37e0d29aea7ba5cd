// The views that an op uses, and how, from its schema and from what is known of ATen's ops.
#pragma once

#include <vector>

#include "capture/log/framework_records.h"
#include "python/adapter/native/running_op.h"

namespace racecheck::pytorch {

// As log::Operation has them.
struct Tensors {
  std::vector<log::TensorUse> uses;
  std::vector<log::TensorAxis> axes;
  bool are_all = true;                 // False if it also has sparse, nested or wrapped ones.
  bool has_overwritten_input = false;  // An op inside it has written to one that it reads.
};

void AddView(const at::Tensor& tensor, log::TensorUse::Mode mode, int flags, Tensors& tensors);

// For an op that has ended.
Tensors TensorsOf(const RunningOp& op, const std::vector<c10::IValue>& outputs);

// Whether a tensor that the op returns is one that it was given.
bool IsInput(const RunningOp& op, const at::Tensor& output);

}  // namespace racecheck::pytorch
