// As in CUTLASS's serial split-K, one thread fetches the semaphore and the block votes on it. Two
// streams share it, and the fix gives each its own.
// bad: error write-write
#include <cuda/atomic>

#include "arrays.h"

constexpr int kSlices = 4;
constexpr int kThreads = 64;

__global__ void add_slices(int* sums, int* semaphore) {
  cuda::atomic_ref<int, cuda::thread_scope_device> turn(*semaphore);
  int state = -1;
  do {
    if (threadIdx.x == 0) state = turn.load(cuda::memory_order_acquire);
  } while (__syncthreads_and(state != blockIdx.x));
  sums[threadIdx.x] += blockIdx.x;
  __syncthreads();
  if (threadIdx.x == 0) turn.store((blockIdx.x + 1) % kSlices, cuda::memory_order_release);
}

int main(int argc, char** argv) {
  int *sums = Zeros<int>(2 * kThreads), *semaphores = Zeros<int>(2);
  for (int s = 0; s < 2; ++s) {
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    add_slices<<<kSlices, kThreads, 0, stream>>>(sums + s * kThreads,
                                                 semaphores + (IsOk(argc, argv) ? s : 0));
  }
  CHECK(cudaDeviceSynchronize());
}
