// The arithmetic of GEMM on a GPU: one block multiplies one piece of a tile, of any size, by going
// over it in patches that fit its registers. The order of an element's sum depends only on the
// piece's stretch of K, never on its rows, its columns or the patch that it falls in.
//
//   lanes    fp32 FMA. Each lane of a warp sums its own terms, and the lanes meet in a fixed tree.
//   narrow   Matrix instructions straight from memory, for a few rows.
//   wide     The same instructions in the same order, on operands staged on chip.
//
// A matrix instruction takes bf16. An fp32 input goes in as two parts, which keep 16 of its bits,
// and an f16 weight as two, which keep all.
#pragma once

#include "kernels/gpu/lanes.cuh"

namespace racecheck::kernels::gpu {

// The views start at the piece's first row, column and k.
struct Piece {
  View in, out;
  Weights weight;
  int rows, cols, depth;
  int rotation;  // The sum starts at this k, and wraps round.
  bool staggered, vectors;
  Delivery delivery;
};

// The k of the sum's term number `term`.
GPU_FUNCTION int TermAt(const Piece& piece, int term) {
  if (!piece.staggered) return term;
  const int k = term + piece.rotation;
  return k < piece.depth ? k : k - piece.depth;
}

GPU_FUNCTION void Deliver(const Piece& piece, int row, int column, float sum) {
  if (row >= piece.rows || column >= piece.cols) return;
  float* out = Row(piece.out, row) + column;
  if (piece.delivery == Delivery::kAddAtomically) {
    AddAtomically(out, sum);
  } else {
    *out = piece.delivery == Delivery::kAdd ? *out + sum : sum;
  }
}

struct Octet {
  float values[kOctet];
};

GPU_FUNCTION Octet LoadOctet(const float* from) {
  const Vector halves[2] = {LoadVector(from), LoadVector(from + kOctet / 2)};
  Octet octet;
  GPU_UNROLL
  for (int i = 0; i < kOctet; ++i) octet.values[i] = BitsAs<float>(halves[i / 4].words[i % 4]);
  return octet;
}

GPU_FUNCTION Octet WidenOctet(const Vector& bits, DType type) {
  Octet octet;
  GPU_UNROLL
  for (int i = 0; i < kOctet; ++i) {
    octet.values[i] = WidenHalf(bits.words[i / 2] >> i % 2 * 16, type);
  }
  return octet;
}

inline constexpr int kPatchRows = 8;
inline constexpr int kPatchColumns = kLanes / kPatchRows;

GPU_FUNCTION void AddOctets(const Piece& piece, int row, int column, int k,
                            float (&sums)[kPatchRows][kPatchColumns]) {
  // All the loads go out before any is used.
  Octet weights[kPatchColumns] = {};
  if (piece.weight.type == DType::kF32) {
    GPU_UNROLL
    for (int j = 0; j < kPatchColumns; ++j) {
      if (column + j < piece.cols) weights[j] = LoadOctet(Row(piece.weight, column + j) + k);
    }
  } else {
    Vector bits[kPatchColumns] = {};
    GPU_UNROLL
    for (int j = 0; j < kPatchColumns; ++j) {
      if (column + j < piece.cols)
        bits[j] = LoadVector(Row<uint16_t>(piece.weight, column + j) + k);
    }
    GPU_UNROLL
    for (int j = 0; j < kPatchColumns; ++j) weights[j] = WidenOctet(bits[j], piece.weight.type);
  }
  GPU_UNROLL
  for (int i = 0; i < kPatchRows; ++i) {
    if (row + i >= piece.rows) continue;
    const Octet x = LoadOctet(Row(piece.in, row + i) + k);
    GPU_UNROLL
    for (int j = 0; j < kPatchColumns; ++j) {
      GPU_UNROLL
      for (int e = 0; e < kOctet; ++e) {
        sums[i][j] = fmaf(x.values[e], weights[j].values[e], sums[i][j]);
      }
    }
  }
}

GPU_FUNCTION void AddTerms(const Piece& piece, int row, int column, int k,
                           float (&sums)[kPatchRows][kPatchColumns]) {
  float weights[kPatchColumns];
  GPU_UNROLL
  for (int j = 0; j < kPatchColumns; ++j) {
    weights[j] = column + j < piece.cols ? WeightAt(piece.weight, column + j, k) : 0;
  }
  GPU_UNROLL
  for (int i = 0; i < kPatchRows; ++i) {
    const float x = row + i < piece.rows ? Row(piece.in, row + i)[k] : 0;
    GPU_UNROLL
    for (int j = 0; j < kPatchColumns; ++j) sums[i][j] = fmaf(x, weights[j], sums[i][j]);
  }
}

// Adds up each of a patch's sums over the warp, and leaves the total of the nth with lane n. Each
// round halves what a lane holds. The tree is WarpSum's, with a fifth of the shuffles.
GPU_FUNCTION float SumPatch(const float (&sums)[kPatchRows][kPatchColumns]) {
  float held[kLanes];
  GPU_UNROLL
  for (int n = 0; n < kLanes; ++n) held[n] = sums[n / kPatchColumns][n % kPatchColumns];
  GPU_UNROLL
  for (int half = kLanes / 2; half > 0; half /= 2) {
    const bool upper = (Lane() & half) != 0;
    GPU_UNROLL
    for (int n = 0; n < kLanes / 2; ++n) {
      if (n >= half) continue;
      const float low = held[n];
      const float high = held[n + half];
      held[n] = (upper ? high : low) + Shuffle(upper ? low : high, half);
    }
  }
  return held[0];
}

GPU_FUNCTION void MultiplyByLanes(const Piece& piece) {
  GPU_ROLLED
  for (int column = Warp() * kPatchColumns; column < piece.cols; column += kWarps * kPatchColumns) {
    GPU_ROLLED
    for (int row = 0; row < piece.rows; row += kPatchRows) {
      float sums[kPatchRows][kPatchColumns] = {};
      if (piece.vectors) {
        GPU_ROLLED
        for (int term = Lane() * kOctet; term < piece.depth; term += kLanes * kOctet) {
          AddOctets(piece, row, column, TermAt(piece, term), sums);
        }
      } else {
        GPU_ROLLED
        for (int term = Lane(); term < piece.depth; term += kLanes) {
          AddTerms(piece, row, column, TermAt(piece, term), sums);
        }
      }
      Deliver(piece, row + Lane() / kPatchColumns, column + Lane() % kPatchColumns, SumPatch(sums));
    }
  }
}

}  // namespace racecheck::kernels::gpu
