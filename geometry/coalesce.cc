#include "geometry/coalesce.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <tuple>
#include <utility>

#include "geometry/axes.h"
#include "geometry/plain.h"

namespace racecheck::geometry {
namespace {

constexpr size_t kMaxStridesTried = 24;
constexpr size_t kMaxComparedInPairs = 256;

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

// Joins regions that differ only in where they begin and end along `stride`. 1 is along the run.
void JoinAlong(uint64_t stride, std::vector<Region>& regions) {
  struct Segment {
    Region row;
    uint64_t phase = 0;
    Address count = 1;
  };
  std::vector<Segment> segments;
  segments.reserve(regions.size());
  for (Region& region : regions) {
    auto& [row, phase, count] = segments.emplace_back(Segment{std::move(region)});
    phase = Residue(row.start, stride);
    const auto axis = std::ranges::find(row.axes, stride, &Axis::stride_bytes);
    if (stride == 1) {
      count = std::exchange(row.run_bytes, 1);
    } else if (axis != row.axes.end()) {
      count = axis->count;
      row.axes.erase(axis);
    }
  }
  std::ranges::sort(segments, {}, [](const Segment& segment) {
    return std::tie(segment.phase, segment.row.run_bytes, segment.row.axes, segment.row.start);
  });
  regions.clear();
  for (auto next = segments.begin(); next != segments.end();) {
    auto& [row, phase, count] = *next;
    for (++next; next != segments.end() && next->phase == phase && HasSameShape(next->row, row);
         ++next) {
      const Address first = FloorDiv(next->row.start - row.start, stride);
      if (first > count || first + next->count > UINT64_MAX) break;
      count = std::max(count, first + next->count);
    }
    if (stride == 1) {
      row.run_bytes = count;
    } else {
      row.axes.push_back({static_cast<uint64_t>(count), stride});
    }
    Normalize(row);
    regions.push_back(std::move(row));
  }
}

// Joins along the `limit` commonest of `strides`, the commonest first.
void JoinAlongCommonest(std::vector<uint64_t> strides, size_t limit, std::vector<Region>& regions) {
  std::ranges::sort(strides);
  std::vector<std::pair<ptrdiff_t, uint64_t>> ranked;
  for (auto first = strides.begin(); first != strides.end();) {
    const auto last = std::upper_bound(first, strides.end(), *first);
    ranked.emplace_back(first - last, *first);
    first = last;
  }
  std::ranges::sort(ranked);
  ranked.resize(std::min(ranked.size(), limit));
  for (const auto& [rank, stride] : ranked) JoinAlong(stride, regions);
}

std::vector<uint64_t> StridesOf(const std::vector<Region>& regions) {
  std::vector<uint64_t> strides;
  for (const Region& region : regions) {
    for (const Axis& axis : region.axes) strides.push_back(axis.stride_bytes);
  }
  return strides;
}

// From each region to the next of its shape.
std::vector<uint64_t> DistancesOf(std::vector<Region>& regions) {
  std::ranges::sort(regions, {}, [](const Region& region) {
    return std::tie(region.run_bytes, region.axes, region.start);
  });
  std::vector<uint64_t> distances;
  for (size_t i = 1; i < regions.size(); ++i) {
    const Address distance = regions[i].start - regions[i - 1].start;
    if (HasSameShape(regions[i], regions[i - 1]) && distance > 0 && distance <= UINT64_MAX) {
      distances.push_back(distance);
    }
  }
  return distances;
}

void DropContained(std::vector<Region>& regions) {
  std::ranges::stable_sort(regions, std::greater(), ListedBytes);
  std::vector<Region> kept;
  for (Region& region : regions) {
    const auto largest = std::span(kept).first(std::min(kept.size(), kMaxComparedInPairs));
    const auto holds = [&](const Region& large) { return PlainlyContains(large, region); };
    if (std::ranges::none_of(largest, holds)) kept.push_back(std::move(region));
  }
  regions = std::move(kept);
}

}  // namespace

std::vector<Region> CoalesceFully(std::vector<Region> regions) {
  for (size_t before = SIZE_MAX; regions.size() > 1 && regions.size() < before;) {
    before = regions.size();
    JoinAlong(1, regions);
    JoinAlongCommonest(StridesOf(regions), kMaxStridesTried, regions);
    if (regions.size() == before) DropContained(regions);
    if (regions.size() < before) continue;
    // A new stride is a last resort, as it may stand in the way of a plainer join.
    JoinAlongCommonest(DistancesOf(regions), 1, regions);
    // Rows of a triangle would pair off by chance, one pair a round.
    if (regions.size() > kMaxComparedInPairs && regions.size() > before - before / 16) break;
  }
  return regions;
}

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
