#include "ptx/execute/shape.h"

#include <algorithm>

#include "ptx/execute/observer.h"

namespace racecheck::execute {

void Shape::Analyse() {
  is_analysed = true;
  is_usable = std::ranges::all_of(offsets, [&](uint64_t offset) {
    return offset % size == 0 && offset + kChunkBytes < 2 * kChunkBytes;
  });
  if (!is_usable) return;
  const auto [least, most] = std::ranges::minmax(offsets, std::less<int64_t>());
  lowest = static_cast<int64_t>(least);
  span = most - least + size;
  bool is_contiguous = true;
  bits = {};
  for (uint32_t lane = 0; lane < kLanes; ++lane) {
    const uint64_t offset = offsets[lane] - least;
    is_contiguous &= offsets[lane] == lane * size;
    if (span <= kMostCompactBytes) bits[offset / 64] |= Bitmap::BitsOf(offset, size);
    for (uint32_t i = 0; size <= 4 && i < size / 2; ++i)
      pairs[lane * size / 2 + i] = offset / 2 + i;
  }
  pattern = is_contiguous ? Places::Pattern::kContiguous : Places::Pattern::kScattered;
  if (span == size) pattern = Places::Pattern::kUniform;
}

}  // namespace racecheck::execute
