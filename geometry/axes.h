// Arithmetic and edits of a region's axes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "geometry/region.h"

namespace racecheck::geometry {

// Regions of this many runs are always handled exactly, by listing the runs if need be.
inline constexpr uint64_t kFewRuns = 4096;

// These three take a positive divisor. Dividing in 64 bits where that is possible is much faster.
inline Address FloorDiv(Address value, uint64_t divisor) {
  if (value >> 64 == 0) return static_cast<uint64_t>(value) / divisor;
  return value / divisor - (value % divisor < 0 ? 1 : 0);
}
inline Address CeilDiv(Address value, uint64_t divisor) {
  return FloorDiv(value + divisor - 1, divisor);
}
inline uint64_t Residue(Address value, uint64_t divisor) {
  return static_cast<uint64_t>(value - FloorDiv(value, divisor) * divisor);
}

// From the start of the axis's first row to the start of its last.
inline Address Reach(const Axis& axis) { return Address{axis.count - 1} * axis.stride_bytes; }

// Its size, if each byte counts as often as the indices reach it.
double ListedBytes(const Region& region);

// Restores Region's invariant without changing its bytes. Counts must be positive.
void Normalize(Region& region);

// The lowest axis whose rows reach into each other. A view of a tensor has none.
std::optional<size_t> FirstInterleavedAxis(const Region& region);

// The part of `region` whose index on `axis` is in [first, first + count), which is not empty.
Region Rows(const Region& region, size_t axis, uint64_t first, uint64_t count);

}  // namespace racecheck::geometry
