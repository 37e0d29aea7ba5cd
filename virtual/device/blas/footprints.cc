#include "virtual/device/blas/footprints.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "virtual/device/memory_map.h"
#include "virtual/device/touches.h"

namespace racecheck::virtual_gpu {

using log::Touch;

Touch FootprintOf(const api::Matrix& matrix, std::int64_t batch, Touch::Mode mode) {
  constexpr double kBeyondAnyMemory = 0x1p60;
  const std::uint64_t bytes = matrix.type.bytes();
  Touch touch = {.address = matrix.address, .run_bytes = bytes, .mode = mode};
  if (matrix.part != api::Matrix::Part::kWhole) touch.flags = Touch::kBound;
  std::array<Repeat, 3> repeats;
  std::size_t used = 0;
  for (const auto& [step, count] :
       {std::pair(matrix.row_step, matrix.rows), std::pair(matrix.column_step, matrix.columns),
        std::pair(matrix.batch_step, batch)}) {
    if (step == 0 || count == 1) continue;
    if (std::fabs(1.0 * step * count * bytes) > kBeyondAnyMemory) {
      return {
          .address = matrix.address, .run_bytes = UINT64_MAX, .mode = mode, .flags = Touch::kBound};
    }
    const std::uint64_t stride = std::abs(step) * bytes;
    if (step < 0) touch.address -= (count - 1) * stride;
    repeats[used++] = {static_cast<std::uint64_t>(count), stride};
  }
  return Repeated(touch, repeats);
}

std::vector<Touch> FootprintsAt(std::vector<api::Address> starts, api::Matrix matrix,
                                Touch::Mode mode) {
  std::ranges::sort(starts);
  starts.erase(std::ranges::unique(starts).begin(), starts.end());
  std::vector<Touch> touches;
  for (std::size_t first = 0, end = 1; first < starts.size(); first = end++) {
    // A report names an operand's allocation, so no footprint is made of several.
    const Range allocation = TheMemoryMap().ExtentAt(starts[first]).allocation;
    const std::uint64_t stride = end < starts.size() ? starts[end] - starts[first] : 0;
    const bool can_fold = stride % matrix.type.bytes() == 0;
    while (can_fold && end < starts.size() && starts[end] < allocation.end &&
           starts[end] - starts[end - 1] == stride) {
      ++end;
    }
    matrix.address = starts[first];
    matrix.batch_step = static_cast<std::int64_t>(stride / matrix.type.bytes());
    touches.push_back(FootprintOf(matrix, static_cast<std::int64_t>(end - first), mode));
  }
  return touches;
}

}  // namespace racecheck::virtual_gpu
