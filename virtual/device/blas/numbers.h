// Moves numbers between the types that memory holds and the types that sums are made in.
#pragma once

#include <cstdint>

#include "capture/api/blas/formula.h"

namespace racecheck::virtual_gpu {

// Numbers of one type in memory, which need not be aligned.
struct Line {
  api::Number type;
  api::Address address = 0;
  std::int64_t step_bytes = 0;
  std::int64_t count = 0;
};

// `Real` is float or double.
template <typename Real>
void Widen(const Line& from, Real* to);

// It rounds to the nearest. Types of 8 bits saturate, and wider integers wrap.
template <typename Real>
void Narrow(const Real* from, const Line& to);

}  // namespace racecheck::virtual_gpu
