#include "geometry/describe.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "geometry/axes.h"
#include "geometry/coverage.h"
#include "geometry/overlap.h"
#include "geometry/region.h"

namespace racecheck::geometry {
namespace {

using Outcome = ByteSearch::Outcome;
using Pair = std::array<Region, 2>;

// A region is symmetric, so negating its bytes only moves it.
Region Negated(Region region) {
  region.start = 1 - region.end();
  return region;
}

bool IsExactly(const Pair& pair, const Region& shared) {
  const auto covered = [](std::span<const Region> within, const Region& cover) {
    return FindUncoveredByte(within, {&cover, 1}).outcome == Outcome::kNone;
  };
  return covered({&shared, 1}, pair[0]) && covered({&shared, 1}, pair[1]) && covered(pair, shared);
}

bool SuitsPitch(const Region& region, uint64_t pitch) {
  return region.axes.empty() ||
         std::ranges::find(region.axes, pitch, &Axis::stride_bytes) != region.axes.end();
}

// Only the rectangle with the first and last shared bytes at its corners can be the one.
std::optional<Rectangle> FindRectangle(const Pair& pair, const Overlap& overlap, Address origin) {
  if (overlap.first < 0 || overlap.last > UINT64_MAX) return std::nullopt;
  const auto first = static_cast<uint64_t>(overlap.first);
  const auto last = static_cast<uint64_t>(overlap.last);
  for (const Axis& axis : pair[pair[0].axes.empty() ? 1 : 0].axes) {
    const uint64_t pitch = axis.stride_bytes;
    if (!SuitsPitch(pair[1], pitch) || first % pitch > last % pitch) continue;
    const Rectangle box{pitch, first / pitch, last / pitch + 1, first % pitch, last % pitch + 1};
    Region shared{.start = origin + first,
                  .run_bytes = box.column_end_bytes - box.column_begin_bytes,
                  .axes = {{box.row_end - box.row_begin, pitch}}};
    Normalize(shared);
    if (IsExactly(pair, shared)) return box;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Overlap> DescribeOverlap(const Region& a, const Region& b, Address origin) {
  const ByteSearch witness = FindSharedByte(a, b);
  if (witness.outcome != Outcome::kFound) return std::nullopt;
  Overlap overlap{.first = witness.byte - origin, .last = witness.byte - origin};

  const Pair pair = {a, b};
  const ByteSearch lowest = FindUncoveredByte(pair, {});
  if (lowest.outcome != Outcome::kFound) return overlap;
  const ByteSearch highest = FindUncoveredByte(Pair{Negated(a), Negated(b)}, {});
  if (highest.outcome != Outcome::kFound) return overlap;

  overlap.first = lowest.byte - origin;
  overlap.last = -highest.byte - origin;
  overlap.extent = IsExactly(pair, Region::Range(lowest.byte, 1 - highest.byte))
                       ? Overlap::Extent::kContiguous
                       : Overlap::Extent::kScattered;
  overlap.rectangle = FindRectangle(pair, overlap, origin);
  return overlap;
}

}  // namespace racecheck::geometry
