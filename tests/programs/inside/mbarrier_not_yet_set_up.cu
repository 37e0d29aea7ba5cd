// One thread sets up a barrier in shared memory, and the other warps may arrive at it before that.
// The fix is a barrier of the block in between.
// bad: error write-write
// prints: PASS
#include <cuda/barrier>

#include "arrays.h"

constexpr int kCount = 128;

using Barrier = cuda::barrier<cuda::thread_scope_block>;

__global__ void reverse(int* out, bool waits_for_setting_up) {
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ Barrier barrier;
  __shared__ int values[kCount];
  if (threadIdx.x == 0) init(&barrier, kCount);
  if (waits_for_setting_up) __syncthreads();
  values[threadIdx.x] = threadIdx.x;
  barrier.arrive_and_wait();
  out[threadIdx.x] = values[kCount - 1 - threadIdx.x];
}

int main(int argc, char** argv) {
  int* out;
  CHECK(cudaMallocHost(&out, kCount * sizeof(int)));
  reverse<<<1, kCount>>>(out, IsOk(argc, argv));
  CHECK(cudaDeviceSynchronize());
  return Verdict(out[0] == kCount - 1);
}
