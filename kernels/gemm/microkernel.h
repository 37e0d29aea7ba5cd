// The innermost step of GEMM: every dot product of a few input rows with a few weight rows, all in
// registers. Summing along the rows needs no transposed copy of the weights, so a single input row
// can stream them straight from memory and still round as a large batch does.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/matrix.h"

namespace racecheck::kernels::gemm {

inline constexpr int kMostRows = 4;
inline constexpr int kMostColumns = 6;

struct MicroArguments {
  // A vector of the first input row, then one of the next row, and so on round.
  const float* in;
  std::array<const std::byte*, kMostColumns> weight;
  int64_t steps;  // Vectors in each row.
  float* sums;
  int64_t sums_stride;
  // What to prefetch, and how far that moves with each step. For weights in place it is a distance
  // from each row's start, and for copied weights an address.
  uintptr_t ahead;
  uintptr_t ahead_step;
};

using Microkernel = void (*)(const MicroArguments&);

// One instruction set's routines. Each array is indexed by the number of input rows less one.
struct Microkernels {
  using ByRows = std::array<Microkernel, kMostRows>;

  int lanes;
  int rows;
  int columns;
  ByRows on_copied;  // For weights that `widen` has put in the first-level cache.
  ByRows in_place;
  // Copies `count` elements as fp32, a vector every `out_stride` floats, filling the last with 0.
  void (*widen)(const std::byte* from, int64_t count, float* out, int64_t out_stride);
};

// For weights of the given type. Call only those that the processor runs.
const Microkernels& PortableMicrokernels(DType type);
const Microkernels& Avx2Microkernels(DType type);
const Microkernels& Avx512Microkernels(DType type);

}  // namespace racecheck::kernels::gemm
