// A pipeline of two stages leaves one group too many pending, so it reads a tile that may still be
// on its way. The fix waits for that group.
// bad: error read-write
// prints: PASS
#include <cuda_pipeline.h>

#include "arrays.h"

constexpr int kThreads = 64, kTiles = 4;

template <int kPending>
__global__ void sum_tiles(const int* in, int* out) {
  __shared__ int stages[2][kThreads];
  const int t = threadIdx.x;
  int sum = 0;
  for (int tile = 0; tile <= kTiles; ++tile) {
    if (tile < kTiles) __pipeline_memcpy_async(&stages[tile % 2][t], &in[tile * kThreads + t], 4);
    __pipeline_commit();
    __pipeline_wait_prior(kPending);
    __syncthreads();
    if (tile > 0) sum += stages[(tile - 1) % 2][kThreads - 1 - t];
    __syncthreads();
  }
  out[t] = sum;
}

int main(int argc, char** argv) {
  int *in = Upload(std::vector<int>(kTiles * kThreads, 3)), *out = Zeros<int>(kThreads);
  (IsOk(argc, argv) ? sum_tiles<1> : sum_tiles<2>)<<<1, kThreads>>>(in, out);
  return Verdict(Download(out, kThreads)[0] == 3 * kTiles);
}
