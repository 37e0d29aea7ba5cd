// A stream waits for a value that a small kernel sets with a plain store, and then copies a result.
// That kernel is launched before the one that computes the result. The fix launches it after.
// bad: error read-write
// prints: PASS
#include <cuda.h>

#include "arrays.h"

constexpr int kThreads = 64;

__global__ void produce(int* data, int round) { data[threadIdx.x] = round; }

__global__ void raise_flag(int* flag, int round) { *flag = round; }

int main(int argc, char** argv) {
  int *data = Zeros<int>(2 * kThreads), *flag = Zeros<int>(1), *out = Zeros<int>(kThreads);
  cudaStream_t producer, consumer;
  CHECK(cudaStreamCreate(&producer));
  CHECK(cudaStreamCreate(&consumer));
  // The wait is enqueued before its kernel, and then after it.
  for (int round = 1; round <= 2; ++round) {
    int* own = data + (round - 1) * kThreads;
    const auto launch = [&] {
      if (!IsOk(argc, argv)) raise_flag<<<1, 1, 0, producer>>>(flag, round);
      produce<<<1, kThreads, 0, producer>>>(own, round);
      if (IsOk(argc, argv)) raise_flag<<<1, 1, 0, producer>>>(flag, round);
    };
    if (round == 2) launch();
    if (cuStreamWaitValue32(consumer, CUdeviceptr(flag), round, 0) != CUDA_SUCCESS) return 1;
    CHECK(cudaMemcpyAsync(out, own, kThreads * sizeof(int), cudaMemcpyDefault, consumer));
    if (round == 1) launch();
  }
  return Verdict(Download(out, kThreads).back() == 2 || !IsOk(argc, argv));
}
