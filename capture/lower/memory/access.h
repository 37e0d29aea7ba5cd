// Accesses by address, and how they become accesses through buffers.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "capture/log/records.h"
#include "capture/lower/output/op.h"
#include "geometry/region.h"

namespace racecheck::lower {

inline Access Span(Mode mode, uint64_t address, uint64_t size_bytes) {
  return {.mode = mode, .offset_bytes = address, .size_bytes = size_bytes};
}

// The bytes and the mode of one, but nothing of its atomic.
Access AccessOf(const log::Touch& touch);

// Nothing if it has no bytes.
std::optional<geometry::Region> RegionOf(const Access& access);

// Gives the access the normal form of a geometry::Region, and returns the range from its first byte
// to its last, which is empty if it has none. An access that wraps around the address space becomes
// an approximate one of all that follows its address.
Range Normalize(Access& access);

// Appends the bytes of a normalized access that lie in `part`, through a buffer that is at `base`.
void AppendPart(const Access& access, Range part, BufferId buffer, uint64_t base,
                std::vector<Access>& out);

}  // namespace racecheck::lower
