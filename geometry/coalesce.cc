#include "geometry/coalesce.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "geometry/axes.h"

namespace racecheck::geometry {
namespace {

bool HasSameShape(const Region& a, const Region& b) {
  return a.run_bytes == b.run_bytes && a.axes == b.axes;
}

// Lengthens the run of `lower` over that of `upper`, which starts no earlier.
bool JoinRuns(Region& lower, const Region& upper) {
  if (lower.axes != upper.axes || upper.start > lower.start + lower.run_bytes) return false;
  lower.run_bytes = std::max(lower.run_bytes, upper.start + upper.run_bytes - lower.start);
  Normalize(lower);
  return true;
}

// Adds `upper` to `lower` as one more row of some axis.
bool AppendRow(Region& lower, const Region& upper) {
  for (size_t index = 0; index < lower.axes.size(); ++index) {
    Axis& axis = lower.axes[index];
    if (upper.start != lower.start + Reach(axis) + axis.stride_bytes || axis.count == UINT64_MAX ||
        !HasSameShape(Rows(lower, index, 0, 1), upper)) {
      continue;
    }
    ++axis.count;
    Normalize(lower);
    return true;
  }
  return false;
}

// Makes `first` stand for all three. Any two regions of one shape would do for an axis, but it
// would have a pitch of its own, and those make searches slow.
bool StartAxis(Region& first, const Region& second, const Region& third) {
  const Address stride = second.start - first.start;
  if (stride == 0 || stride > UINT64_MAX || third.start - second.start != stride ||
      !HasSameShape(first, second) || !HasSameShape(first, third)) {
    return false;
  }
  first.axes.push_back({3, static_cast<uint64_t>(stride)});
  Normalize(first);
  return true;
}

}  // namespace

std::vector<Region> Coalesce(std::vector<Region> regions) {
  std::ranges::stable_sort(regions, {}, &Region::start);
  std::vector<Region> joined;
  for (Region& region : regions) {
    const size_t count = joined.size();
    if (count >= 1 && (JoinRuns(joined.back(), region) || AppendRow(joined.back(), region)))
      continue;
    if (count >= 2 && StartAxis(joined[count - 2], joined.back(), region)) {
      joined.pop_back();
    } else {
      joined.push_back(std::move(region));
    }
  }
  return joined;
}

}  // namespace racecheck::geometry
