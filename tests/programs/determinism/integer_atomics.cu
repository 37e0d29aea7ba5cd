// Blocks count keys with integer atomics, first in shared memory and then in global memory. Every
// order gives the same counts. There is no bug.
#include "arrays.h"

constexpr int kBlocks = 16, kThreads = 128, kBins = 32;

__global__ void histogram(const int* keys, unsigned* counts) {
  __shared__ unsigned local[kBins];
  const int t = threadIdx.x;
  if (t < kBins) local[t] = 0;
  __syncthreads();
  atomicAdd(&local[keys[blockIdx.x * kThreads + t]], 1);
  __syncthreads();
  if (t < kBins) atomicAdd(&counts[t], local[t]);
}

int main() {
  const int* keys = Upload(Random<int>(kBlocks * kThreads, 1, 0, kBins - 1));
  unsigned* counts = Zeros<unsigned>(kBins);
  histogram<<<kBlocks, kThreads>>>(keys, counts);
  std::printf("%u\n", Download(counts, kBins)[0]);
}
