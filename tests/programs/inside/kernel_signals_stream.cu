// A stream waits for a value that a kernel sets, and then copies the kernel's result. The kernel
// sets it before all of its warps have written, and the fix adds a barrier.
// bad: error read-write
// prints: PASS
#include <cuda.h>

#include "arrays.h"

constexpr int kThreads = 64;

__global__ void produce(int* data, volatile int* flag, int round, bool waits) {
  data[threadIdx.x] = round;
  if (waits) __syncthreads();
  if (threadIdx.x != 0) return;
  __threadfence_system();
  *flag = round;
}

int main(int argc, char** argv) {
  int *data = Zeros<int>(2 * kThreads), *flag = Zeros<int>(1), *out = Zeros<int>(kThreads);
  cudaStream_t producer, consumer;
  CHECK(cudaStreamCreate(&producer));
  CHECK(cudaStreamCreate(&consumer));
  // The wait is enqueued before its kernel, and then after it.
  for (int round = 1; round <= 2; ++round) {
    int* own = data + (round - 1) * kThreads;
    if (round == 2) produce<<<1, kThreads, 0, producer>>>(own, flag, round, IsOk(argc, argv));
    if (cuStreamWaitValue32(consumer, CUdeviceptr(flag), round, 0) != CUDA_SUCCESS) return 1;
    CHECK(cudaMemcpyAsync(out, own, kThreads * sizeof(int), cudaMemcpyDefault, consumer));
    if (round == 1) produce<<<1, kThreads, 0, producer>>>(own, flag, round, IsOk(argc, argv));
  }
  return Verdict(Download(out, kThreads).back() == 2);
}
