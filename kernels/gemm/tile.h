// The innermost step of GEMM: every dot product of up to three input rows with up to four weight
// rows. Twelve accumulators, three inputs and one weight fill AVX2's sixteen registers. An element
// is summed the same way wherever it stands in a tile, and whatever the tile's size.
#pragma once

#include <array>

#include "kernels/matrix.h"

namespace racecheck::kernels {

inline constexpr int kTileRows = 3;
inline constexpr int kTileCols = 4;
inline constexpr int kLanes = 8;

using Tile = std::array<std::array<float, kTileCols>, kTileRows>;

void MultiplyTilePortable(const Matrix& in, const Matrix& weight, Tile& tile);

// True if it has FMA and F16C too, which MultiplyTileAvx2 needs.
bool ProcessorHasAvx2();
void MultiplyTileAvx2(const Matrix& in, const Matrix& weight, Tile& tile);

}  // namespace racecheck::kernels
