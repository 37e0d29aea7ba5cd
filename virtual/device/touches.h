// Strided bytes, and what the memory map says of them. See memory_map.h.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "capture/log/execution_records.h"
#include "geometry/range_map.h"

namespace racecheck::virtual_gpu {

struct Repeat {
  std::uint64_t count = 1;
  std::uint64_t stride_bytes = 0;
};
// One run of bytes along each of these axes, which it sorts. It is a bound if two strides are too
// few for them.
log::Touch Repeated(log::Touch run, std::span<Repeat> repeats);

// From its first byte to its last.
geometry::Range HullOf(const log::Touch& touch);

// Appends its runs of bytes, in the order of its axes.
void AppendRuns(const log::Touch& touch, std::vector<geometry::Range>& runs);

bool IsLive(const log::Touch& touch);
bool IsKnown(const log::Touch& touch);
// These err on the side of unknown if there are very many runs of bytes.
void MarkKnown(const log::Touch& touch);
void MarkUnknown(const log::Touch& touch);

}  // namespace racecheck::virtual_gpu
