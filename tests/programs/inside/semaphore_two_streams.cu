// Slices take turns by a semaphore, and the last releases it as it was. So a launch on another
// stream seems to follow this one, though it might as well have begun at once. The fix gives each
// stream its own semaphore.
// bad: error write-write
#include <cuda/atomic>

#include "arrays.h"

constexpr int kSlices = 4;

__global__ void add_slices(int* sum, int* semaphore) {
  cuda::atomic_ref<int, cuda::thread_scope_device> turn(*semaphore);
  while (turn.load(cuda::memory_order_acquire) != blockIdx.x) {
  }
  *sum += blockIdx.x;
  turn.store((blockIdx.x + 1) % kSlices, cuda::memory_order_release);
}

int main(int argc, char** argv) {
  int *sums = Zeros<int>(2), *semaphores = Zeros<int>(2);
  for (int s = 0; s < 2; ++s) {
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    add_slices<<<kSlices, 1, 0, stream>>>(sums + s, semaphores + (IsOk(argc, argv) ? s : 0));
  }
  CHECK(cudaDeviceSynchronize());
}
