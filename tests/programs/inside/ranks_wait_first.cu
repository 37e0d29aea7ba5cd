// Each rank's kernel waits for the other's flag before it raises its own. The fix raises it first.
// bad: error deadlock
// devices: 2
#include <cuda/atomic>

#include "arrays.h"

using Flag = cuda::atomic_ref<int, cuda::thread_scope_system>;

__global__ void meet(int* mine, int* other, bool raises_first) {
  if (raises_first) Flag(*other).store(1, cuda::memory_order_release);
  while (Flag(*mine).load(cuda::memory_order_acquire) == 0) {
  }
  if (!raises_first) Flag(*other).store(1, cuda::memory_order_release);
}

int main(int argc, char** argv) {
  int* flags[2];
  for (int r = 0; r < 2; ++r) {
    CHECK(cudaSetDevice(r));
    CHECK(cudaDeviceEnablePeerAccess(1 - r, 0));
    flags[r] = Zeros<int>(1);
  }
  for (int r = 0; r < 2; ++r) {
    CHECK(cudaSetDevice(r));
    meet<<<1, 1>>>(flags[r], flags[1 - r], IsOk(argc, argv));
  }
  CHECK(cudaDeviceSynchronize());
}
