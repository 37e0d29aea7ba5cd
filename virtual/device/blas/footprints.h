// The bytes of matrices, and what the memory map says of them. See memory_map.h.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "capture/api/blas/formula.h"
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

// Of a batch whose matrices are a step apart. A triangle's is its square, as a bound.
log::Touch FootprintOf(const api::Matrix& matrix, std::int64_t batch, log::Touch::Mode mode);
// Of the matrices that start at these addresses. Those that are evenly spaced share one.
std::vector<log::Touch> FootprintsAt(std::vector<api::Address> starts, api::Matrix matrix,
                                     log::Touch::Mode mode);

// From its first byte to its last.
geometry::Range HullOf(const log::Touch& touch);

bool IsLive(const log::Touch& touch);
bool IsKnown(const log::Touch& touch);
// These err on the side of unknown if there are very many runs of bytes.
void MarkKnown(const log::Touch& touch);
void MarkUnknown(const log::Touch& touch);

}  // namespace racecheck::virtual_gpu
