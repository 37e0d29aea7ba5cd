#include "capture/lower/memory/access.h"

#include "absl/container/inlined_vector.h"
#include "common/dcheck.h"

namespace racecheck::lower {
namespace {

using geometry::Address;
using geometry::Region;

void SetBytes(Access& access, const Region& region) {
  access.offset_bytes = static_cast<uint64_t>(region.start);
  access.size_bytes = static_cast<uint64_t>(region.run_bytes);
  access.dimensions.clear();
  for (const geometry::Axis& axis : region.axes) {
    access.dimensions.push_back({axis.count, static_cast<int64_t>(axis.stride_bytes)});
  }
}

}  // namespace

Access AccessOf(const log::Touch& touch) {
  Access access = Span(touch.mode == log::Touch::kRead ? Mode::kRead : Mode::kWrite, touch.address,
                       touch.run_bytes);
  for (int axis = 0; axis < 2; ++axis) {
    access.dimensions.push_back({touch.counts[axis], static_cast<int64_t>(touch.strides[axis])});
  }
  return access;
}

std::optional<Region> RegionOf(const Access& access) {
  absl::InlinedVector<geometry::Dimension, 4> dimensions;
  for (const auto& [count, stride] : access.dimensions) {
    // A Region reaches only 2^120. Fewer of such rows still run out of the address space.
    const bool is_vast = count >> 32 != 0 && (stride > INT32_MAX || stride < INT32_MIN);
    dimensions.push_back({is_vast ? uint64_t{1} << 34 : count, stride});
  }
  return Region::Of(access.offset_bytes, access.size_bytes, dimensions);
}

Range Normalize(Access& access) {
  const std::optional<Region> region = RegionOf(access);
  if (!region) return {};
  const Address end = region->end();
  if (region->start >= 0 && end <= UINT64_MAX && end - region->start <= INT64_MAX) {
    SetBytes(access, *region);
    return {access.offset_bytes, static_cast<uint64_t>(end)};
  }
  const Range rest = Range::Sized(access.offset_bytes, INT64_MAX);
  SetBytes(access, Region::Range(rest.begin, rest.end));
  access.approximate = true;
  return rest;
}

void AppendPart(const Access& access, Range part, BufferId buffer, uint64_t base,
                std::vector<Access>& out) {
  const std::optional<Region> whole = RegionOf(access);
  DCHECK(whole.has_value());
  for (const Region& piece : geometry::Clip(*whole, part.begin, part.end)) {
    Access& added = out.emplace_back(access);
    SetBytes(added, piece);
    added.buffer = buffer;
    added.offset_bytes -= base;
    // Clip gives up on too many pieces, and then answers with one run over all the rows.
    added.approximate |= piece.axes.empty() && piece.run_bytes > whole->run_bytes;
  }
}

}  // namespace racecheck::lower
