// A mixture of experts on a GPU.
#pragma once

#include "kernels/gemm/product.cuh"
#include "kernels/gpu/lanes.cuh"

namespace racecheck::kernels::gpu {

struct Ranked {
  float probability;
  int expert;
};

GPU_FUNCTION bool Precedes(const Ranked& a, const Ranked& b) {
  return a.probability != b.probability ? a.probability > b.probability : a.expert < b.expert;
}

// The warp's first expert by `before`, of those that `eligible` admits. There is one.
template <typename RankOf, typename Eligible, typename Before>
GPU_FUNCTION Ranked FirstExpert(int experts, RankOf rank_of, Eligible eligible, Before before) {
  Ranked first = {-1, experts};
  GPU_ROLLED
  for (int expert = Lane(); expert < experts; expert += kLanes) {
    const Ranked own = rank_of(expert);
    if (eligible(own) && before(own, first)) first = own;
  }
  GPU_UNROLL
  for (int mask = kLanes / 2; mask > 0; mask /= 2) {
    const Ranked other = {Shuffle(first.probability, mask), Shuffle(first.expert, mask)};
    if (before(other, first)) first = other;
  }
  return first;
}

// Finds the last expert to keep, and then lists those up to it by index. The softmax's denominator
// would cancel, so it is left out.
GPU_FUNCTION void Run(const Route& route) {
  const float* scores = Row(route.scores, BlockX());
  float largest = -INFINITY;
  ForEachColumn(route.experts, [&](int expert) { largest = fmaxf(largest, scores[expert]); });
  GPU_UNROLL
  for (int mask = kLanes / 2; mask > 0; mask /= 2) largest = fmaxf(largest, Shuffle(largest, mask));
  // A NaN counts as 0, so that any input chooses real experts.
  const auto rank_of = [&](int expert) {
    return Ranked{fmaxf(expf(scores[expert] - largest), 0), expert};
  };

  Ranked last = {INFINITY, -1};
  float total = 0;
  GPU_ROLLED
  for (int i = 0; i < route.kept; ++i) {
    last = FirstExpert(
        route.experts, rank_of, [&](const Ranked& own) { return Precedes(last, own); },
        [](const Ranked& a, const Ranked& b) { return Precedes(a, b); });
    total += last.probability;
  }
  Ranked listed = {0, -1};
  GPU_ROLLED
  for (int i = 0; i < route.kept; ++i) {
    listed = FirstExpert(
        route.experts, rank_of,
        [&](const Ranked& own) { return own.expert > listed.expert && !Precedes(last, own); },
        [](const Ranked& a, const Ranked& b) { return a.expert < b.expert; });
    if (Lane() != 0) continue;
    Row<int32_t>(route.chosen, BlockX())[i] = listed.expert;
    Row(route.weights, BlockX())[i] = listed.probability / total;
  }
}

GPU_FUNCTION void Run(const ExpertGemm& gemm) {
  const int64_t choice = int64_t{BlockX()} * BlocksY() + BlockY();
  const int column = BlockZ() * kExpertColumns;
  // An index that a race has spoilt gives a wrong result, but no stray read.
  const int64_t expert = Min<uint32_t>(*Row<uint32_t>(gemm.chosen, choice), gemm.expert_count - 1);
  Piece piece = {};
  piece.in = From(gemm.in, BlockX());
  piece.weight = {From(gemm.experts, expert * gemm.outputs + column), gemm.experts.type};
  piece.out = From(gemm.out, choice, column * int64_t{sizeof(float)});
  piece.rows = 1;
  piece.cols = Min(kExpertColumns, gemm.outputs - column);
  piece.depth = gemm.depth;
  piece.vectors = gemm.vectors;
  MultiplyByLanes(piece);
}

GPU_FUNCTION void Run(const CombineExperts& combine) {
  ForEachColumn(combine.cols, [&](int column) {
    float sum = 0;
    GPU_ROLLED
    for (int i = 0; i < combine.chosen; ++i) {
      sum += Row(combine.weights, BlockX())[i] *
             Row(combine.routed, int64_t{BlockX()} * combine.chosen + i)[column];
    }
    Row(combine.out, BlockX())[column] =
        sum + Logistic(*Row(combine.shared_gate, BlockX())) * Row(combine.shared, BlockX())[column];
  });
}

}  // namespace racecheck::kernels::gpu
