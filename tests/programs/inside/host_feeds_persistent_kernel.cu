// A persistent kernel serves the host round after round, through flags in pinned memory. Its first
// warp answers before the others have written their results. The fix is a barrier before the
// answer.
// bad: not clean
// ok: no errors
// prints: PASS
#include <sys/mman.h>

#include <cuda/atomic>

#include "arrays.h"

constexpr int kCount = 128;
constexpr int kRounds = 8;

using Flag = cuda::atomic_ref<int, cuda::thread_scope_system>;

__global__ void serve(const int* in, int* out, int* request, int* answer, bool has_barrier) {
  for (int round = 1; round <= kRounds; ++round) {
    while (threadIdx.x == 0 && Flag(*request).load(cuda::memory_order_acquire) != round) {
    }
    __syncthreads();
    out[threadIdx.x] = in[threadIdx.x] + 1;
    if (has_barrier) __syncthreads();
    if (threadIdx.x == 0) Flag(*answer).store(round, cuda::memory_order_release);
  }
}

int main(int argc, char** argv) {
  // With none left, every processor is like one that has no memory protection keys.
  while (pkey_alloc(0, 0) > 0) {
  }
  int *in, *out, *request, *answer;
  for (int** array : {&in, &out, &request, &answer}) {
    CHECK(cudaMallocHost(array, kCount * sizeof(int)));
    std::memset(*array, 0, kCount * sizeof(int));
  }
  serve<<<1, kCount>>>(in, out, request, answer, IsOk(argc, argv));
  CHECK(cudaGetLastError());
  bool good = true;
  for (int round = 1; round <= kRounds; ++round) {
    for (int i = 0; i < kCount; ++i) in[i] = round;
    Flag(*request).store(round, cuda::memory_order_release);
    while (Flag(*answer).load(cuda::memory_order_acquire) != round) {
    }
    good &= out[kCount - 1] == round + 1;
  }
  CHECK(cudaDeviceSynchronize());
  return Verdict(good || !IsOk(argc, argv));
}
