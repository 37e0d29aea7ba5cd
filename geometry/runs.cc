#include "geometry/runs.h"

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "geometry/axes.h"
#include "geometry/region.h"

namespace racecheck::geometry {
namespace {

// Deals the rows of an axis out to `hands` regions, like cards.
struct Deal {
  size_t axis = 0;
  uint64_t hands = 0;
};

// The smallest deal that rids the region of one of its axes up to `top`. A hand per row always
// does. So does any deal that makes the axis's stride a multiple of another that can absorb it.
Deal SmallestDeal(const Region& region, size_t top) {
  Deal best{top, region.axes[top].count};
  for (size_t i = 0; i <= top; ++i) {
    const Axis& dealt = region.axes[i];
    if (dealt.count < best.hands) best = {i, dealt.count};
    for (size_t j = 0; j <= top; ++j) {
      const Axis& other = region.axes[j];
      const uint64_t gcd = std::gcd(dealt.stride_bytes, other.stride_bytes);
      const uint64_t hands = other.stride_bytes / gcd;
      if (hands > 1 && hands < best.hands && dealt.stride_bytes / gcd <= other.count &&
          dealt.stride_bytes <= UINT64_MAX / hands) {
        best = {i, hands};
      }
    }
  }
  return best;
}

bool Split(const Region& region, std::vector<Region>& pieces, uint64_t& spare_pieces) {
  const std::optional<size_t> top = FirstInterleavedAxis(region);
  if (!top) {
    pieces.push_back(region);
    return true;
  }
  const Deal deal = SmallestDeal(region, *top);
  if (deal.hands - 1 > spare_pieces) return false;
  spare_pieces -= deal.hands - 1;
  for (uint64_t hand = 0; hand < deal.hands; ++hand) {
    Region piece = region;
    Axis& axis = piece.axes[deal.axis];
    piece.start += Address{hand} * axis.stride_bytes;
    axis.count = (axis.count - hand - 1) / deal.hands + 1;
    if (axis.count > 1) axis.stride_bytes *= deal.hands;
    Normalize(piece);
    if (!Split(piece, pieces, spare_pieces)) return false;
  }
  return true;
}

Stretch StretchAt(const Region& nested, Address address) {
  if (address < nested.start) return {false, nested.start};
  Address row_start = nested.start;
  Address next_run = Stretch::kEndless;
  for (auto axis = nested.axes.rbegin(); axis != nested.axes.rend(); ++axis) {
    const Address row = FloorDiv(address - row_start, axis->stride_bytes);
    if (row >= axis->count) return {false, next_run};
    row_start += row * axis->stride_bytes;
    if (row + 1 < axis->count) next_run = row_start + axis->stride_bytes;
  }
  const Address run_end = row_start + nested.run_bytes;
  return address < run_end ? Stretch{true, run_end} : Stretch{false, next_run};
}

}  // namespace

bool SplitIntoNested(const Region& region, std::vector<Region>& pieces) {
  const size_t size_before = pieces.size();
  uint64_t spare_pieces = kFewRuns - 1;
  if (Split(region, pieces, spare_pieces)) return true;
  pieces.resize(size_before);
  return false;
}

RunCursor::RunCursor(std::vector<Region> nested) : regions_(std::move(nested)) {
  for (const Region& region : regions_) changes_.emplace(region.start, &region);
}

Stretch RunCursor::Seek(Address address) {
  while (!changes_.empty() && changes_.top().first <= address) {
    const Region* region = changes_.top().second;
    changes_.pop();
    ++work_;
    const Stretch stretch = StretchAt(*region, address);
    if (stretch.end != Stretch::kEndless) changes_.emplace(stretch.end, region);
    if (stretch.inside && stretch.end > held_until_) {
      holder_ = region;
      held_until_ = stretch.end;
    }
  }
  if (held_until_ > address) return {true, held_until_};
  return {false, changes_.empty() ? Stretch::kEndless : changes_.top().first};
}

}  // namespace racecheck::geometry
