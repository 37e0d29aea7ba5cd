// The bytes of an op's tensors.
#pragma once

#include <span>
#include <vector>

#include "capture/log/execution_records.h"
#include "capture/log/framework_records.h"

namespace racecheck::virtual_gpu {

struct Tensor {
  log::TensorUse use;
  log::Touch bytes;  // A bound if the op uses only some of them, or if they need more strides.
};

// `axes` are those of each use in turn.
std::vector<Tensor> TensorsOf(std::span<const log::TensorUse> uses,
                              std::span<const log::TensorAxis> axes);

std::vector<log::Touch> TouchesOf(const std::vector<Tensor>& tensors);

// About how many the op moves. An embedding does not cost the size of its table.
double BytesUsed(const std::vector<Tensor>& tensors);

}  // namespace racecheck::virtual_gpu
