#include "capture/lower/region.h"

#include <algorithm>

namespace racecheck::lower {
namespace {

using capture::Dimension;
using Wide = unsigned __int128;

// Rows that straddle an edge are cut one by one. Rows that do not overlap have at most two such.
constexpr uint64_t kMaxCutRows = 4;

uint64_t Extent(const Access& access) {
  uint64_t extent = access.size_bytes;
  for (const Dimension& d : access.dimensions) extent += (d.count - 1) * d.stride_bytes;
  return extent;
}

void MakeSpan(Access& access, Range range) {
  access.offset_bytes = range.begin;
  access.size_bytes = range.size();
  access.dimensions.clear();
}

}  // namespace

Access Span(Mode mode, uint64_t address, uint64_t size_bytes) {
  return {.mode = mode, .offset_bytes = address, .size_bytes = size_bytes};
}

Range Normalize(Access& access) {
  if (access.size_bytes == 0 ||
      std::ranges::any_of(access.dimensions, [](const Dimension& d) { return d.count == 0; })) {
    return {};
  }
  std::erase_if(access.dimensions,
                [](const Dimension& d) { return d.count == 1 || d.stride_bytes == 0; });
  Wide back = 0;
  Wide extent = access.size_bytes;
  for (Dimension& d : access.dimensions) {
    const uint64_t step =
        d.stride_bytes < 0 ? -static_cast<uint64_t>(d.stride_bytes) : d.stride_bytes;
    const Wide reach = std::min<Wide>(Wide{d.count - 1} * step, UINT64_MAX);
    if (d.stride_bytes < 0) back += reach;
    extent += reach;
    d.stride_bytes = static_cast<int64_t>(step);
  }
  if (back > access.offset_bytes || extent > INT64_MAX ||
      access.offset_bytes - back + extent > UINT64_MAX) {
    const Range rest = Range::Sized(access.offset_bytes, INT64_MAX);
    MakeSpan(access, rest);
    access.approximate = true;
    return rest;
  }
  access.offset_bytes -= static_cast<uint64_t>(back);
  std::ranges::sort(access.dimensions, {}, &Dimension::stride_bytes);
  return Range::Sized(access.offset_bytes, static_cast<uint64_t>(extent));
}

void Clip(const Access& access, Range range, std::vector<Access>& parts) {
  const Range hull = Range::Sized(access.offset_bytes, Extent(access));
  if (hull.end <= range.begin || range.end <= hull.begin) return;
  if (range.Contains(hull)) return parts.push_back(access);
  const Range common = {std::max(hull.begin, range.begin), std::min(hull.end, range.end)};
  if (access.dimensions.empty()) return MakeSpan(parts.emplace_back(access), common);

  Access row = access;
  row.dimensions.pop_back();
  const uint64_t count = access.dimensions.back().count;
  const auto stride = static_cast<uint64_t>(access.dimensions.back().stride_bytes);
  const uint64_t extent = Extent(row);
  // How many rows have their byte `within` below `address`.
  const auto rows_below = [&](uint64_t address, uint64_t within) -> uint64_t {
    const uint64_t first = hull.begin + within;
    return address <= first ? 0 : std::min(count, (address - first - 1) / stride + 1);
  };
  const Range meeting = {rows_below(common.begin, extent - 1), rows_below(common.end, 0)};
  Range whole = {rows_below(common.begin, 0), rows_below(common.end, extent - 1)};
  whole.end = std::max(whole.begin, whole.end);
  if (meeting.size() - whole.size() > kMaxCutRows) {
    MakeSpan(parts.emplace_back(access), common);
    parts.back().approximate = true;
    return;
  }
  for (uint64_t i = meeting.begin; i < meeting.end; ++i) {
    row.offset_bytes = hull.begin + i * stride;
    if (i != whole.begin || whole.size() == 0) {
      Clip(row, common, parts);
      continue;
    }
    parts.push_back(row);
    if (whole.size() > 1) parts.back().dimensions.push_back({whole.size(), int64_t(stride)});
    i = whole.end - 1;
  }
}

}  // namespace racecheck::lower
