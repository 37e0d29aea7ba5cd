#include "geometry/plain.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "geometry/axes.h"

namespace racecheck::geometry {
namespace {

using Regions = std::vector<Region>;

// More than a cache has heads.
constexpr uint64_t kMaxHoles = 256;

Regions WithoutRange(const Region& view, const Region& range) {
  Regions left = Clip(view, view.start, range.start);
  for (Region& above : Clip(view, range.end(), view.end())) left.push_back(std::move(above));
  return left;
}

std::optional<Regions> WithoutRows(const Region& range, const Region& view) {
  Regions holes;
  for (const Region& part : Clip(view, range.start, range.end())) {
    const Axis rows = part.axes.empty() ? Axis{.count = 1} : part.axes.front();
    if (part.axes.size() > 1 || rows.count > kMaxHoles - holes.size()) return std::nullopt;
    for (uint64_t row = 0; row < rows.count; ++row) {
      Region& hole = holes.emplace_back();
      hole.start = part.start + Address{row} * rows.stride_bytes;
      hole.run_bytes = part.run_bytes;
    }
  }
  std::ranges::sort(holes, {}, &Region::start);
  Regions left;
  Address from = range.start;
  for (const Region& hole : holes) {
    if (from < hole.start) left.push_back(Region::Range(from, hole.start));
    from = hole.end();
  }
  if (from < range.end()) left.push_back(Region::Range(from, range.end()));
  return left;
}

std::optional<Regions> WithoutColumns(const Region& region, const Region& cut) {
  const Address run_end = region.start + region.run_bytes;
  const Address cut_end = cut.start + cut.run_bytes;
  if (region.axes != cut.axes || cut.start >= run_end || cut_end <= region.start)
    return std::nullopt;
  Regions left;
  if (region.start < cut.start)
    left.push_back({region.start, cut.start - region.start, region.axes});
  if (cut_end < run_end) left.push_back({cut_end, run_end - cut_end, region.axes});
  return left;
}

// From its widest axis down, `outer` accounts for the axes of `inner` that move by whole rows, and
// for the row in which `inner` starts. What is left of `inner` must lie in one run.
bool FitsInRows(const Region& outer, const Region& inner) {
  Address offset = inner.start - outer.start;
  auto left = inner.axes.rbegin();
  for (auto axis = outer.axes.rbegin(); axis != outer.axes.rend(); ++axis) {
    const uint64_t pitch = axis->stride_bytes;
    Address spare_rows = axis->count - 1;
    for (; left != inner.axes.rend() && left->stride_bytes % pitch == 0; ++left) {
      spare_rows -= Address{left->count - 1} * (left->stride_bytes / pitch);
    }
    if (spare_rows < 0) return false;
    offset -= std::min(FloorDiv(offset, pitch), spare_rows) * pitch;
  }
  for (; left != inner.axes.rend(); ++left) offset += Reach(*left);
  return offset + inner.run_bytes <= outer.run_bytes;
}

}  // namespace

bool PlainlyContains(const Region& outer, const Region& inner) {
  if (inner.start < outer.start || inner.end() > outer.end()) return false;
  if (outer.axes.empty()) return true;
  const auto is_no_longer = [](const Axis& a, const Axis& b) {
    return a.stride_bytes == b.stride_bytes && a.count <= b.count;
  };
  if (inner.start + inner.run_bytes <= outer.start + outer.run_bytes &&
      std::ranges::equal(inner.axes, outer.axes, is_no_longer)) {
    return true;
  }
  return FitsInRows(outer, inner);
}

std::optional<Regions> PlainlySubtract(const Region& region, const Region& cut) {
  if (PlainlyContains(cut, region)) return Regions();
  // Clip is exact where no rows interleave.
  if (cut.axes.empty() && !FirstInterleavedAxis(region)) return WithoutRange(region, cut);
  if (region.axes.empty() && !FirstInterleavedAxis(cut)) return WithoutRows(region, cut);
  return WithoutColumns(region, cut);
}

}  // namespace racecheck::geometry
