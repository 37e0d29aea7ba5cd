// Streams and kernels wait for words that are set along with other bytes: by a kernel's plain store
// beside its results, and by a large memset. That may be early enough, and so is no error.
// ok: no errors
// prints: PASS
#include <cuda.h>

#include "arrays.h"

constexpr int kThreads = 64;

__global__ void produce(int* data, int* flag) {
  data[threadIdx.x] = 1;
  __syncthreads();
  if (threadIdx.x != 0 || flag == nullptr) return;
  __threadfence_system();
  *flag = 1;
}

__global__ void await(volatile int* flag) {
  while (*flag == 0) __nanosleep(20);
}

__global__ void consume(const int* data, int* sums) { sums[threadIdx.x] += data[threadIdx.x]; }

void Round(bool by_kernel, bool in_kernel, bool waits_first, int* sums) {
  int *data = Zeros<int>(kThreads), *flags = Zeros<int>(kThreads);
  cudaStream_t producer, consumer;
  CHECK(cudaStreamCreate(&producer));
  CHECK(cudaStreamCreate(&consumer));
  const auto receive = [&] {
    if (in_kernel) await<<<1, 1, 0, consumer>>>(flags);
    if (!in_kernel) CHECK(cuStreamWaitValue32(consumer, CUdeviceptr(flags), 1, 0));
    consume<<<1, kThreads, 0, consumer>>>(data, sums);
  };
  if (waits_first) receive();
  produce<<<1, kThreads, 0, producer>>>(data, by_kernel ? flags : nullptr);
  if (!by_kernel) CHECK(cudaMemsetAsync(flags, 1, kThreads * sizeof(int), producer));
  if (!waits_first) receive();
  CHECK(cudaDeviceSynchronize());
}

int main() {
  int* sums = Zeros<int>(kThreads);
  for (int way = 0; way < 8; ++way) Round(way & 1, way & 2, way & 4, sums);
  return Verdict(Download(sums, kThreads).back() == 8);
}
