// The bytes of matrices.
#pragma once

#include <cstdint>
#include <vector>

#include "capture/api/blas/formula.h"
#include "capture/log/execution_records.h"

namespace racecheck::virtual_gpu {

// Of a batch whose matrices are a step apart. A triangle's is its square, as a bound.
log::Touch FootprintOf(const api::Matrix& matrix, std::int64_t batch, log::Touch::Mode mode);
// Of the matrices that start at these addresses. Those that are evenly spaced share one.
std::vector<log::Touch> FootprintsAt(std::vector<api::Address> starts, api::Matrix matrix,
                                     log::Touch::Mode mode);

}  // namespace racecheck::virtual_gpu
