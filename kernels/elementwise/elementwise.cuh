// The small kernels on a GPU. A thread takes one element at a time.
#pragma once

#include "kernels/gpu/lanes.cuh"

namespace racecheck::kernels::gpu {

GPU_FUNCTION void Run(const Copy& copy) {
  ForEachColumn(copy.cols, [&](int column) {
    if (copy.words) {
      Row<uint32_t>(copy.to, BlockX())[column] = Row<uint32_t>(copy.from, BlockX())[column];
    } else {
      Row<char>(copy.to, BlockX())[column] = Row<char>(copy.from, BlockX())[column];
    }
  });
}

GPU_FUNCTION void Run(const Zero& zero) {
  ForEachColumn(zero.cols, [&](int column) {
    if (zero.words) {
      Row<uint32_t>(zero.out, BlockX())[column] = 0;
    } else {
      Row<char>(zero.out, BlockX())[column] = 0;
    }
  });
}

GPU_FUNCTION void Run(const Embed& embed) {
  // An id that a race has spoilt gives a wrong result, but no stray read.
  const uint32_t id = Min<uint32_t>(*Row<uint32_t>(embed.ids, BlockX()), embed.table_rows - 1);
  ForEachColumn(embed.cols, [&](int column) {
    Row(embed.out, BlockX())[column] = WeightAt(embed.table, id, column);
  });
}

GPU_FUNCTION void Run(const Gate& gate) {
  ForEachColumn(gate.cols, [&](int column) {
    const float z = Row(gate.gate, BlockX())[column];
    Row(gate.values, BlockX())[column] *= gate.silu ? z * Logistic(z) : Logistic(z);
  });
}

GPU_FUNCTION void Run(const Add& add) {
  ForEachColumn(add.cols, [&](int column) {
    Row(add.sum, BlockX())[column] += Row(add.addend, BlockX())[column];
  });
}

GPU_FUNCTION void Run(const RmsNorm& norm) {
  struct Sums {
    float of_warp[kWarps];
  };
  Sums& sums = Shared<Sums>();
  const float* x = Row(norm.in, BlockX());
  float squares = 0;
  ForEachColumn(norm.cols, [&](int column) { squares = fmaf(x[column], x[column], squares); });
  squares = WarpSum(squares);
  if (Lane() == 0) sums.of_warp[Warp()] = squares;
  SyncBlock();
  float total = 0;
  GPU_ROLLED
  for (int warp = 0; warp < Threads() / kLanes; ++warp) total += sums.of_warp[warp];
  const float scale = 1 / sqrtf(total / static_cast<float>(norm.cols) + norm.epsilon);
  ForEachColumn(norm.cols, [&](int column) {
    Row(norm.out, BlockX())[column] =
        x[column] * scale * (norm.weight_offset + WeightAt(norm.weight, 0, column));
  });
}

}  // namespace racecheck::kernels::gpu
