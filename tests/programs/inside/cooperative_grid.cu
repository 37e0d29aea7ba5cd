// Blocks read their neighbours' rows after a barrier of their own. The fix meets the whole grid.
// bad: error read-write
// prints: PASS
#include <cooperative_groups.h>

#include "arrays.h"

constexpr int kBlocks = 4, kThreads = 64, kCount = kBlocks * kThreads, kRounds = 3;

__global__ void rotate(int* x, bool meets_grid) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  for (int round = 0; round < kRounds; ++round) {
    const int next = x[(i + kThreads) % kCount];
    meets_grid ? cooperative_groups::this_grid().sync() : __syncthreads();
    x[i] = next + 1;
    cooperative_groups::this_grid().sync();
  }
}

int main(int argc, char** argv) {
  int* x = Zeros<int>(kCount);
  bool meets_grid = IsOk(argc, argv);
  void* arguments[] = {&x, &meets_grid};
  CHECK(cudaLaunchCooperativeKernel(rotate, kBlocks, kThreads, arguments));
  return Verdict(Download(x, kCount) == std::vector<int>(kCount, kRounds));
}
