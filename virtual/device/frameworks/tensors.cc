#include "virtual/device/frameworks/tensors.h"

#include "virtual/device/touches.h"

namespace racecheck::virtual_gpu {
namespace {

using log::TensorAxis;
using log::TensorUse;
using log::Touch;

Touch BytesOf(const TensorUse& use, std::span<const TensorAxis> axes) {
  Touch element = {.address = use.address, .run_bytes = use.element_bytes};
  if ((use.flags & TensorUse::kPartly) != 0) element.flags = Touch::kBound;
  std::vector<Repeat> repeats;
  for (const TensorAxis& axis : axes) repeats.push_back({axis.count, axis.stride_bytes});
  return Repeated(element, repeats);
}

}  // namespace

std::vector<Tensor> TensorsOf(std::span<const TensorUse> uses, std::span<const TensorAxis> axes) {
  std::vector<Tensor> tensors;
  for (const TensorUse& use : uses) {
    tensors.push_back({use, BytesOf(use, axes.first(use.axes))});
    axes = axes.subspan(use.axes);
  }
  return tensors;
}

std::vector<Touch> TouchesOf(const std::vector<Tensor>& tensors) {
  std::vector<Touch> touches;
  for (const auto& [use, bytes] : tensors) {
    if (use.mode != TensorUse::kWrite) touches.emplace_back(bytes).mode = Touch::kRead;
    if (use.mode != TensorUse::kRead) touches.emplace_back(bytes).mode = Touch::kWrite;
  }
  return touches;
}

double BytesUsed(const std::vector<Tensor>& tensors) {
  double total = 0;
  for (const auto& [use, bytes] : tensors) {
    if ((use.flags & TensorUse::kPartly) != 0) continue;
    total += 1.0 * bytes.run_bytes * bytes.counts[0] * bytes.counts[1];
  }
  return total;
}

}  // namespace racecheck::virtual_gpu
