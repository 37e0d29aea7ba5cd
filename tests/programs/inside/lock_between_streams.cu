// Kernels on two streams add to one total under a spin lock. They unlock with no fence, so the next
// holder may see the old total. The fix fences first.
// bad: error write-write
// prints: PASS
#include "arrays.h"

__global__ void add(int* total, int* lock, bool fences) {
  while (atomicCAS(lock, 0, 1) != 0) {
  }
  __threadfence();
  *total += 1;
  if (fences) __threadfence();
  atomicExch(lock, 0);
}

int main(int argc, char** argv) {
  int *total = Zeros<int>(1), *lock = Zeros<int>(1);
  for (int s = 0; s < 2; ++s) {
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    add<<<1, 1, 0, stream>>>(total, lock, IsOk(argc, argv));
  }
  return Verdict(Download(total, 1)[0] == 2);
}
