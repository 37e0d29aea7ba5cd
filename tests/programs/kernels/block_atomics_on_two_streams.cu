// Two streams count into one integer. With atomicAdd that is correct, but atomicAdd_block
// is atomic only within one block, so the two launches can lose each other's updates.
// bad: error write-write
#include "kernels.h"

__global__ void count_in_device(int* total) { atomicAdd(total, 1); }
__global__ void count_in_block(int* total) { atomicAdd_block(total, 1); }

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  int* total;
  cudaStream_t a, b;
  CHECK(cudaMalloc(&total, sizeof(int)));
  CHECK(cudaStreamCreate(&a));
  CHECK(cudaStreamCreate(&b));
  CHECK(cudaMemset(total, 0, sizeof(int)));
  CHECK(cudaDeviceSynchronize());

  const auto count = ok ? count_in_device : count_in_block;
  count<<<1, 64, 0, a>>>(total);
  count<<<1, 64, 0, b>>>(total);
  CHECK(cudaDeviceSynchronize());
}
