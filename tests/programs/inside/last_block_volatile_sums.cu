// The last block adds up the volatile sums of all, through shared memory, as in the sample of
// CUDA's programming guide. No fence comes between a sum and its ticket. The fix adds one.
// bad: error read-write
// prints: PASS
#include "arrays.h"

constexpr int kBlocks = 32;
constexpr int kThreads = 64;

__device__ float BlockSum(float value) {
  __shared__ float parts[kThreads];
  parts[threadIdx.x] = value;
  for (int half = kThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) parts[threadIdx.x] += parts[threadIdx.x + half];
  }
  __syncthreads();
  return parts[0];
}

__global__ void sum(const float* values, volatile float* sums, unsigned* count, bool fences) {
  __shared__ bool is_last;
  const float own = BlockSum(values[blockIdx.x * kThreads + threadIdx.x]);
  if (threadIdx.x == 0) {
    sums[blockIdx.x] = own;
    if (fences) __threadfence();
    is_last = atomicInc(count, gridDim.x) == gridDim.x - 1;
  }
  __syncthreads();
  if (!is_last) return;
  const float total = BlockSum(threadIdx.x < kBlocks ? sums[threadIdx.x] : 0);
  if (threadIdx.x == 0) sums[kBlocks] = total;
}

int main(int argc, char** argv) {
  float *values = Upload(std::vector<float>(kBlocks * kThreads, 1)),
        *sums = Zeros<float>(kBlocks + 1);
  sum<<<kBlocks, kThreads>>>(values, sums, Zeros<unsigned>(1), IsOk(argc, argv));
  return Verdict(Download(sums, kBlocks + 1).back() == kBlocks * kThreads);
}
