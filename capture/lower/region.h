// Cuts strided accesses at the edges of allocations. The cost follows dimensions, not rows.
#pragma once

#include <cstdint>
#include <vector>

#include "capture/lower/memory/range_map.h"
#include "capture/lower/output/op.h"

namespace racecheck::lower {

Access Span(Mode mode, uint64_t address, uint64_t size_bytes);

// Makes every stride positive and every count at least 2, with the widest stride last. Returns the
// range from its first byte to its last, which is empty if it has none. An access that wraps around
// the address space becomes an approximate one of all that follows its address.
Range Normalize(Access& access);

// Appends the bytes of a normalized access that lie in `range`. They are approximate only if the
// access was, or if its rows overlap each other at an edge.
void Clip(const Access& access, Range range, std::vector<Access>& parts);

}  // namespace racecheck::lower
