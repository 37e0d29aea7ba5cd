#include "geometry/axes.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "common/dcheck.h"
#include "geometry/region.h"

namespace racecheck::geometry {
namespace {

// Lengthens `inner` to stand for both axes, if each row of `outer` starts on a row of `inner` or
// just after its last. Thus 4 rows 10 apart, repeated 3 times 20 apart, are 8 rows 10 apart.
bool Absorb(Axis& inner, const Axis& outer) {
  if (outer.stride_bytes % inner.stride_bytes != 0) return false;
  const uint64_t rows_per_step = outer.stride_bytes / inner.stride_bytes;
  if (rows_per_step > inner.count) return false;
  const Address count = inner.count + Address{outer.count - 1} * rows_per_step;
  if (count > UINT64_MAX) return false;
  inner.count = static_cast<uint64_t>(count);
  return true;
}

}  // namespace

double ListedBytes(const Region& region) {
  auto total = static_cast<double>(region.run_bytes);
  for (const Axis& axis : region.axes) total *= static_cast<double>(axis.count);
  return total;
}

void Normalize(Region& region) {
  auto& axes = region.axes;
  if (axes.size() > 1) std::ranges::sort(axes, {}, &Axis::stride_bytes);
  auto kept = axes.begin();
  for (const Axis axis : axes) {
    if (axis.count == 1) continue;
    if (axis.stride_bytes <= region.run_bytes) {
      region.run_bytes += Reach(axis);
    } else if (std::none_of(axes.begin(), kept, [&](Axis& inner) { return Absorb(inner, axis); })) {
      *kept++ = axis;
    }
  }
  axes.erase(kept, axes.end());
}

std::optional<size_t> FirstInterleavedAxis(const Region& region) {
  Address row_bytes = region.run_bytes;
  for (size_t axis = 0; axis < region.axes.size(); ++axis) {
    if (region.axes[axis].stride_bytes < row_bytes) return axis;
    row_bytes += Reach(region.axes[axis]);
  }
  return std::nullopt;
}

Region Rows(const Region& region, size_t axis, uint64_t first, uint64_t count) {
  DCHECK(count > 0 && first + count <= region.axes[axis].count);
  Region rows = region;
  rows.start += Address{first} * region.axes[axis].stride_bytes;
  rows.axes[axis].count = count;
  if (count == 1) rows.axes.erase(rows.axes.begin() + axis);
  return rows;
}

}  // namespace racecheck::geometry
