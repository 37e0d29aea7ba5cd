#include "kernels/collective/all_reduce.h"

#include <algorithm>

namespace racecheck::kernels {

Declaration FlatAllReduce::Declare() const {
  const int ranks = static_cast<int>(group->scratch.size());
  Phase stage{
      "all_reduce_stage",
      {Access::Read("input", in), Access::Write("scratch", group->scratch[rank].Rows(0, in.rows))},
      Barrier{group->name + ".full", call, ranks}};
  Phase sum{"all_reduce_sum", {Access::Write("output", out)}};
  for (const Matrix& scratch : group->scratch) {
    sum.accesses.push_back(Access::Read("scratch", scratch.Rows(0, in.rows)));
  }
  if (exit_barrier) sum.then = Barrier{group->name + ".exit", call, ranks};
  return {{std::move(stage), std::move(sum)}, "flat ranks=" + std::to_string(ranks)};
}

void FlatAllReduce::RunOnCpu(int phase) const {
  for (int64_t r = 0; r < in.rows; ++r) {
    if (phase == 0) {
      std::copy_n(in.Row(r), in.cols, group->scratch[rank].Row(r));
      continue;
    }
    float* y = out.Row(r);
    std::fill_n(y, in.cols, 0.0F);
    for (const Matrix& scratch : group->scratch) {
      const float* x = scratch.Row(r);
      for (int64_t i = 0; i < in.cols; ++i) y[i] += x[i];
    }
  }
}

}  // namespace racecheck::kernels
