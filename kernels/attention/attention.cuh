// Attention on a GPU, with a block for each query. Warp w takes every eighth cached token from w on
// and keeps a running softmax; the warps then meet in order. So a query's bits depend on the tokens
// that it sees, and not on which other queries share its launch.
#pragma once

#include "kernels/gpu/lanes.cuh"

namespace racecheck::kernels::gpu {

GPU_FUNCTION void Run(const Rope& rope) {
  float* x = Row(rope.heads, int64_t{BlockX()} * BlocksY() + BlockY());
  GPU_ROLLED
  for (int i = Thread(); i < rope.pairs; i += Threads()) {
    const float angle =
        static_cast<float>(rope.first_position + BlockX()) * Row(rope.frequencies, 0)[i];
    float sin;
    float cos;
    sincosf(angle, &sin, &cos);
    const float first = x[i];
    const float second = x[i + rope.pairs];
    x[i] = first * cos - second * sin;
    x[i + rope.pairs] = second * cos + first * sin;
  }
}

// Softmax over some of the tokens, with weights that are relative to the largest score.
struct PartialSoftmax {
  float largest[kWarps];
  float total[kWarps];
  float values[kWarps][kLargestHead];
};

GPU_FUNCTION void AttendToOwnTokens(const Attention& attention, const float* query,
                                    PartialSoftmax& partial) {
  constexpr int kPerLane = kLargestHead / kLanes;
  const int size = attention.head_size;
  const int first_column = BlockZ() * size + Lane();
  const auto load = [&](const float* from, float(&to)[kPerLane]) {
    GPU_UNROLL
    for (int i = 0; i < kPerLane; ++i) to[i] = Lane() + i * kLanes < size ? from[i * kLanes] : 0;
  };
  float own_query[kPerLane];
  load(query + Lane(), own_query);
  const float scale = 1 / sqrtf(static_cast<float>(size));
  float largest = -INFINITY;
  float total = 0;
  float sums[kPerLane] = {};
  GPU_ROLLED
  for (int token = Warp(); token <= attention.earlier_tokens + BlockX(); token += kWarps) {
    float key[kPerLane];
    float value[kPerLane];
    load(Row(attention.keys, token) + first_column, key);
    load(Row(attention.values, token) + first_column, value);
    float score = 0;
    GPU_UNROLL
    for (int i = 0; i < kPerLane; ++i) score = fmaf(own_query[i], key[i], score);
    score = WarpSum(score) * scale;
    const float next_largest = fmaxf(largest, score);
    const float kept = expf(largest - next_largest);
    const float weight = expf(score - next_largest);
    largest = next_largest;
    total = fmaf(total, kept, weight);
    GPU_UNROLL
    for (int i = 0; i < kPerLane; ++i) sums[i] = fmaf(sums[i], kept, weight * value[i]);
  }
  if (Lane() == 0) {
    partial.largest[Warp()] = largest;
    partial.total[Warp()] = total;
  }
  GPU_UNROLL
  for (int i = 0; i < kPerLane; ++i) partial.values[Warp()][Lane() + i * kLanes] = sums[i];
}

GPU_FUNCTION void Run(const Attention& attention) {
  static_assert(kLargestHead <= kThreads);
  PartialSoftmax& partial = Shared<PartialSoftmax>();
  const int64_t row = (int64_t{BlockX()} * BlocksZ() + BlockZ()) * BlocksY() + BlockY();
  AttendToOwnTokens(attention, Row(attention.queries, row), partial);
  SyncBlock();
  if (Thread() >= attention.head_size) return;
  float largest = -INFINITY;
  for (const float own : partial.largest) largest = fmaxf(largest, own);
  float total = 0;
  float sum = 0;
  for (int warp = 0; warp < kWarps; ++warp) {
    const float weight = expf(partial.largest[warp] - largest);
    total = fmaf(weight, partial.total[warp], total);
    sum = fmaf(weight, partial.values[warp][Thread()], sum);
  }
  Row(attention.out, row)[Thread()] = sum / total;
}

}  // namespace racecheck::kernels::gpu
