#include "geometry/region.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "geometry/axes.h"

namespace racecheck::geometry {
namespace {

// How the rows of one axis meet a range: those in [first, last) reach into it, and among them
// those in [first_inside, last_inside) lie wholly in it.
struct Cut {
  size_t axis = 0;
  uint64_t first = 0;
  uint64_t first_inside = 0;
  uint64_t last_inside = 0;
  uint64_t last = 0;

  uint64_t straddling() const { return (last - first) - (last_inside - first_inside); }
};

// Cuts along the axis on which the fewest rows straddle an end of the range. The rows inside stay
// one region, and each that straddles is cut in turn. Take 10 rows of 16 bytes, 100 apart, and the
// range [108, 704). Rows 2 to 6 lie inside; row 1 leaves [108, 116), and row 7 leaves [700, 704).
class Clipper {
 public:
  Clipper(Address begin, Address end) : begin_(begin), end_(end) {}

  // False if it takes too many pieces.
  bool Add(const Region& region, std::vector<Region>& pieces) {
    const Address low = std::max(begin_, region.start);
    const Address high = std::min(end_, region.end());
    if (low >= high) return true;
    if (region.axes.empty()) {
      pieces.push_back(Region::Range(low, high));
      return true;
    }
    if (low == region.start && high == region.end()) {
      pieces.push_back(region);
      return true;
    }
    const Cut cut = CleanestCut(region);
    if (cut.straddling() > rows_left_) return false;
    rows_left_ -= cut.straddling();
    if (!AddEach(region, cut.axis, cut.first, cut.first_inside, pieces)) return false;
    if (cut.first_inside < cut.last_inside) {
      pieces.push_back(
          Rows(region, cut.axis, cut.first_inside, cut.last_inside - cut.first_inside));
    }
    return AddEach(region, cut.axis, cut.last_inside, cut.last, pieces);
  }

 private:
  bool AddEach(const Region& region, size_t axis, uint64_t first, uint64_t last,
               std::vector<Region>& pieces) {
    for (uint64_t row = first; row < last; ++row) {
      if (!Add(Rows(region, axis, row, 1), pieces)) return false;
    }
    return true;
  }

  Cut CutAlong(const Region& region, size_t index) const {
    const Axis& axis = region.axes[index];
    const Address first_row_last_byte = region.end() - Reach(axis) - 1;
    // The first row whose copy of `byte` is at or past `bound`.
    const auto first_past = [&](Address byte, Address bound) {
      return static_cast<uint64_t>(
          std::clamp<Address>(CeilDiv(bound - byte, axis.stride_bytes), 0, axis.count));
    };
    Cut cut{.axis = index,
            .first = first_past(first_row_last_byte, begin_),
            .first_inside = first_past(region.start, begin_),
            .last_inside = first_past(first_row_last_byte, end_),
            .last = first_past(region.start, end_)};
    cut.last_inside = std::max(cut.last_inside, cut.first_inside);
    return cut;
  }

  Cut CleanestCut(const Region& region) const {
    Cut best = CutAlong(region, 0);
    for (size_t axis = 1; axis < region.axes.size(); ++axis) {
      const Cut cut = CutAlong(region, axis);
      if (cut.straddling() <= best.straddling()) best = cut;
    }
    return best;
  }

  Address begin_;
  Address end_;
  uint64_t rows_left_ = 2 * kFewRuns;  // A tree with n leaves and no lone child has under 2n nodes.
};

}  // namespace

std::optional<Region> Region::Of(Address first, uint64_t size,
                                 std::span<const Dimension> dimensions) {
  // An empty access is valid whatever its strides, so nothing may be multiplied before this.
  const auto is_empty = [](const Dimension& dimension) { return dimension.count == 0; };
  if (size == 0 || std::ranges::any_of(dimensions, is_empty)) return std::nullopt;

  Region region{.start = first, .run_bytes = size};
  for (const auto& [count, stride_bytes] : dimensions) {
    if (count == 1 || stride_bytes == 0) continue;
    const auto bits = static_cast<uint64_t>(stride_bytes);
    const Axis axis{count, stride_bytes < 0 ? -bits : bits};
    if (stride_bytes < 0) region.start -= Reach(axis);
    region.axes.push_back(axis);
  }
  if (!region.axes.empty()) Normalize(region);
  return region;
}

std::vector<Dimension> Region::dimensions() const {
  std::vector<Dimension> widest_first;
  widest_first.reserve(axes.size());
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    widest_first.push_back({axis->count, static_cast<int64_t>(axis->stride_bytes)});
  }
  return widest_first;
}

std::vector<Region> Clip(const Region& region, Address begin, Address end) {
  std::vector<Region> pieces;
  if (Clipper(begin, end).Add(region, pieces)) return pieces;
  return {Region::Range(std::max(begin, region.start), std::min(end, region.end()))};
}

}  // namespace racecheck::geometry
