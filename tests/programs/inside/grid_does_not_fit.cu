// All blocks meet at a counter, but the device cannot hold them all at once. The fix launches no
// more than fit.
// bad: error deadlock
// prints: PASS
#include <cuda/atomic>

#include "arrays.h"

__global__ void meet(unsigned* count) {
  cuda::atomic_ref<unsigned, cuda::thread_scope_device> arrived(*count);
  if (threadIdx.x != 0) return;
  arrived.fetch_add(1, cuda::memory_order_release);
  while (arrived.load(cuda::memory_order_acquire) < gridDim.x) __nanosleep(100);
}

int main(int argc, char** argv) {
  constexpr int kThreads = 1024;
  int multiprocessors, each;
  CHECK(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
  CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, meet, kThreads, 0));
  const unsigned blocks = multiprocessors * each + !IsOk(argc, argv);
  unsigned* count = Zeros<unsigned>(1);
  meet<<<blocks, kThreads>>>(count);
  return Verdict(Download(count, 1)[0] == blocks);
}
