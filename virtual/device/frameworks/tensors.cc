#include "virtual/device/frameworks/tensors.h"

#include <algorithm>

#include "virtual/device/blas/footprints.h"

namespace racecheck::virtual_gpu {
namespace {

using log::TensorAxis;
using log::TensorUse;
using log::Touch;

Touch BytesOf(const TensorUse& use, std::vector<TensorAxis> axes) {
  Touch touch = {.address = use.address, .run_bytes = use.element_bytes};
  if ((use.flags & TensorUse::kPartly) != 0) touch.flags = Touch::kBound;
  std::ranges::sort(axes, {}, &TensorAxis::stride_bytes);
  int used = 0;
  for (const TensorAxis& axis : axes) {
    if (axis.count == 1 || axis.stride_bytes == 0) continue;
    if (used == 0 && axis.stride_bytes <= touch.run_bytes) {
      touch.run_bytes += (axis.count - 1) * axis.stride_bytes;
    } else if (used != 0 && axis.stride_bytes == touch.counts[used - 1] * touch.strides[used - 1]) {
      touch.counts[used - 1] *= axis.count;
    } else {
      if (used == 2) {
        touch = {.address = use.address, .run_bytes = HullOf(touch).size(), .flags = Touch::kBound};
        used = 0;
      }
      touch.counts[used] = axis.count;
      touch.strides[used++] = axis.stride_bytes;
    }
  }
  return touch;
}

}  // namespace

std::vector<Tensor> TensorsOf(std::span<const TensorUse> uses, std::span<const TensorAxis> axes) {
  std::vector<Tensor> tensors;
  for (const TensorUse& use : uses) {
    tensors.push_back({use, BytesOf(use, {axes.begin(), axes.begin() + use.axes})});
    axes = axes.subspan(use.axes);
  }
  return tensors;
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
