// The arithmetic of GEMM on a CPU. An element is summed in blocks of 512 terms, counted from the
// start of its rows: within a block each vector lane sums its own terms in order and the lanes
// then meet in a fixed tree, and the blocks are added in order. That is the same for every element
// whatever the shapes, so blocking, packing and threads never change a bit.
#pragma once

#include <cstdint>

#include "kernels/matrix.h"

namespace racecheck::kernels::gemm {

// Instruction sets round differently: they have 4, 8 and 16 lanes, and the first does not fuse.
enum class Isa : uint8_t { kPortable, kAvx2, kAvx512 };

// The fastest that this processor runs. It runs all those before it too.
Isa BestIsa();
const char* ToString(Isa isa);

// Columns past the end of each row of sums, which AddProduct may overwrite.
inline constexpr int64_t kSumsPadding = 8;

// sums[i * stride + j] += the dot product of row i of `in` (kF32) with row j of `weight` (any
// floating-point type). Reads nothing outside the two views.
void AddProduct(Isa isa, const Matrix& in, const Matrix& weight, float* sums, int64_t stride);

}  // namespace racecheck::kernels::gemm
