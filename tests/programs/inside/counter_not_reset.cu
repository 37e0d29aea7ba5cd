// The last block waits until the others have counted themselves. In the second launch the count is
// high enough from the start, although those blocks happen to run first. The fix clears it.
// bad: error read-write
// prints: PASS
#include <cuda/atomic>

#include "arrays.h"

constexpr int kProducers = 3;

__global__ void gather(int* parts, int* count, int* out, int round) {
  cuda::atomic_ref<int, cuda::thread_scope_device> arrived(*count);
  if (blockIdx.x < kProducers) {
    atomicExch(&parts[blockIdx.x], round);
    arrived.fetch_add(1, cuda::memory_order_release);
    return;
  }
  while (arrived.load(cuda::memory_order_acquire) < kProducers) {
  }
  *out = parts[0] + parts[1] + parts[2];
}

int main(int argc, char** argv) {
  int *parts = Zeros<int>(kProducers), *count = Zeros<int>(1), *out = Zeros<int>(1);
  for (int round = 1; round <= 2; ++round) {
    if (IsOk(argc, argv)) CHECK(cudaMemsetAsync(count, 0, sizeof(int)));
    gather<<<kProducers + 1, 1>>>(parts, count, out, round);
  }
  return Verdict(Download(out, 1)[0] == 2 * kProducers);
}
