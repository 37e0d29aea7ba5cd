// product.cuh's narrow and wide products. Their unit is a step: 16 weight rows by 8 input rows by
// 32 terms. Lane 4g + t brings octet t of weight rows g and g + 8, and of input row g. That is not
// the instruction's own order along K, but both operands are permuted alike, and each octet is one
// load.
#pragma once

#include "kernels/gemm/product.cuh"

namespace racecheck::kernels::gpu {

inline constexpr int kStepColumns = 16;
inline constexpr int kStepRows = 8;
inline constexpr int kStepOctets = 4;
inline constexpr int kStepDepth = kStepOctets * kOctet;

// An octet as the sum of two in bf16.
struct Parts {
  Vector high, low;
};

GPU_FUNCTION Parts Split(const Octet& octet) {
  Parts parts;
  GPU_UNROLL
  for (int i = 0; i < kOctet / 2; ++i) {
    const float even = octet.values[2 * i];
    const float odd = octet.values[2 * i + 1];
    const uint32_t high = RoundToBf16Pair(even, odd);
    parts.high.words[i] = high;
    parts.low.words[i] =
        RoundToBf16Pair(even - BitsAs<float>(high << 16), odd - BitsAs<float>(high & 0xFFFF0000));
  }
  return parts;
}

GPU_FUNCTION Parts SplitWeights(const Vector& bits, DType type) {
  return type == DType::kF16 ? Split(WidenOctet(bits, DType::kF16)) : Parts{bits, {}};
}

GPU_FUNCTION void MultiplyParts(const Vector& first, const Vector& second, const Vector& in,
                                float (&sums)[4]) {
  GPU_UNROLL
  for (int i = 0; i < 4; i += 2) {
    MultiplyFragments({{first.words[i], second.words[i], first.words[i + 1], second.words[i + 1]},
                       {in.words[i], in.words[i + 1]}},
                      sums);
  }
}

GPU_FUNCTION void MultiplyStep(const Parts (&weights)[2], DType type, const Parts& in,
                               float (&sums)[4]) {
  if (type == DType::kF16) MultiplyParts(weights[0].low, weights[1].low, in.high, sums);
  MultiplyParts(weights[0].high, weights[1].high, in.low, sums);
  MultiplyParts(weights[0].high, weights[1].high, in.high, sums);
}

GPU_FUNCTION void DeliverStep(const Piece& piece, int row, int column, const float (&sums)[4]) {
  GPU_UNROLL
  for (int i = 0; i < 4; ++i) {
    Deliver(piece, row + Lane() % kStepOctets * 2 + i % 2,
            column + Lane() / kStepOctets + i / 2 * (kStepColumns / 2), sums[i]);
  }
}

// These two give zeros outside the piece.
GPU_FUNCTION Vector FetchWeights(const Piece& piece, int column, int term) {
  if (column >= piece.cols || term >= piece.depth) return {};
  return LoadVector(Row<uint16_t>(piece.weight, column) + TermAt(piece, term));
}

GPU_FUNCTION Octet FetchInputs(const Piece& piece, int row, int term) {
  if (row >= piece.rows || term >= piece.depth) return {};
  return LoadOctet(Row(piece.in, row) + TermAt(piece, term));
}

GPU_FUNCTION void MultiplyNarrow(const Piece& piece) {
  constexpr int kStepsInFlight = 4;
  const DType type = piece.weight.type;
  const int group = Lane() / kStepOctets;
  GPU_ROLLED
  for (int column = Warp() * kStepColumns; column < piece.cols; column += kWarps * kStepColumns) {
    GPU_ROLLED
    for (int row = 0; row < piece.rows; row += kStepRows) {
      float sums[4] = {};
      GPU_ROLLED
      for (int done = 0; done < piece.depth; done += kStepsInFlight * kStepDepth) {
        Vector bits[kStepsInFlight][2];
        Octet inputs[kStepsInFlight];
        GPU_UNROLL
        for (int step = 0; step < kStepsInFlight; ++step) {
          const int term = done + step * kStepDepth + Lane() % kStepOctets * kOctet;
          bits[step][0] = FetchWeights(piece, column + group, term);
          bits[step][1] = FetchWeights(piece, column + group + kStepColumns / 2, term);
          inputs[step] = FetchInputs(piece, row + group, term);
        }
        GPU_UNROLL
        for (int step = 0; step < kStepsInFlight; ++step) {
          if (done + step * kStepDepth >= piece.depth) continue;
          const Parts weights[2] = {SplitWeights(bits[step][0], type),
                                    SplitWeights(bits[step][1], type)};
          MultiplyStep(weights, type, Split(inputs[step]), sums);
        }
      }
      DeliverStep(piece, row, column, sums);
    }
  }
}

// A wide patch gives each warp a square.
inline constexpr int kSquare = 32;
inline constexpr int kWideRows = kThreads / kStepOctets;
inline constexpr int kWideColumns = 2 * kWideRows;
static_assert(kWideRows * kWideColumns == kWarps * kSquare * kSquare);

using SquareSums = float[kSquare / kStepColumns][kSquare / kStepRows][4];

// One step's depth of a patch, row after row. A warp reads 32 vectors in a run, so no two lanes
// want one bank.
struct WideStage {
  Vector weights[kWideColumns * kStepOctets];
  Vector high[kWideRows * kStepOctets];
  Vector low[kWideRows * kStepOctets];
};

GPU_FUNCTION void MultiplySquare(const WideStage& stage, int row, int column, DType type,
                                 SquareSums& sums) {
  const auto own = [](const Vector* rows, int first) {
    return LoadVector(rows + first * kStepOctets + Lane());
  };
  Parts inputs[kSquare / kStepRows];
  GPU_UNROLL
  for (int i = 0; i < kSquare / kStepRows; ++i) {
    inputs[i] = {own(stage.high, row + i * kStepRows), own(stage.low, row + i * kStepRows)};
  }
  GPU_UNROLL
  for (int j = 0; j < kSquare / kStepColumns; ++j) {
    const int first = column + j * kStepColumns;
    const Parts weights[2] = {SplitWeights(own(stage.weights, first), type),
                              SplitWeights(own(stage.weights, first + kStepColumns / 2), type)};
    GPU_UNROLL
    for (int i = 0; i < kSquare / kStepRows; ++i)
      MultiplyStep(weights, type, inputs[i], sums[j][i]);
  }
}

// Each step's operands are fetched while the step before is multiplied. Two stages take turns, so
// one barrier a step keeps a stage from being filled while it is read.
GPU_FUNCTION void MultiplyWidePatch(const Piece& piece, int row, int column) {
  struct Stages {
    WideStage turns[2];
  };
  const int square_row = Warp() % (kWideRows / kSquare) * kSquare;
  const int square_column = Warp() / (kWideRows / kSquare) * kSquare;
  const bool has_square = row + square_row < piece.rows && column + square_column < piece.cols;
  Vector bits[2];
  Octet inputs;
  const auto fetch = [&](int done) {
    const int line = Thread() / kStepOctets;
    const int term = done + Thread() % kStepOctets * kOctet;
    bits[0] = FetchWeights(piece, column + line, term);
    bits[1] = FetchWeights(piece, column + line + kWideRows, term);
    inputs = FetchInputs(piece, row + line, term);
  };
  SquareSums sums = {};
  fetch(0);
  GPU_ROLLED
  for (int done = 0; done < piece.depth; done += kStepDepth) {
    WideStage& stage = Shared<Stages>().turns[done / kStepDepth % 2];
    const Parts parts = Split(inputs);
    StoreVector(stage.weights + Thread(), bits[0]);
    StoreVector(stage.weights + Thread() + kThreads, bits[1]);
    StoreVector(stage.high + Thread(), parts.high);
    StoreVector(stage.low + Thread(), parts.low);
    SyncBlock();
    fetch(done + kStepDepth);
    if (has_square) MultiplySquare(stage, square_row, square_column, piece.weight.type, sums);
  }
  SyncBlock();
  GPU_UNROLL
  for (int j = 0; j < kSquare / kStepColumns; ++j) {
    GPU_UNROLL
    for (int i = 0; i < kSquare / kStepRows; ++i) {
      DeliverStep(piece, row + square_row + i * kStepRows,
                  column + square_column + j * kStepColumns, sums[j][i]);
    }
  }
}

GPU_FUNCTION void MultiplyWide(const Piece& piece) {
  GPU_ROLLED
  for (int column = 0; column < piece.cols; column += kWideColumns) {
    GPU_ROLLED
    for (int row = 0; row < piece.rows; row += kWideRows) MultiplyWidePatch(piece, row, column);
  }
}

}  // namespace racecheck::kernels::gpu
