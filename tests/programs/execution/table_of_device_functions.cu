// A kernel calls through a table of functions and reads through a pointer, both of which variables
// start with. One function recurses, and all threads of a cooperative grid meet. There is no bug.
// prints: 55 and -1.5 from the device
#include <cooperative_groups.h>

#include "arrays.h"

__device__ __noinline__ int fibonacci(int n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}
__device__ __noinline__ int square(int n) { return n * n; }
__device__ int (*functions[])(int) = {fibonacci, square};
__device__ int inputs[] = {3, 10, 7};
__device__ int* chosen = inputs + 1;

__global__ void apply(int* results) {
  results[blockIdx.x] = functions[blockIdx.x](chosen[blockIdx.x]);
  cooperative_groups::this_grid().sync();
  if (blockIdx.x == 0 && results[1] == 49)
    printf("%d and %.1f from the %s\n", results[0], -1.5, "device");
}

int main() {
  int* results = Zeros<int>(2);
  void* arguments[] = {&results};
  CHECK(cudaLaunchCooperativeKernel(reinterpret_cast<void*>(apply), 2, 1, arguments));
  return Verdict(Download(results, 2) == std::vector<int>{55, 49});
}
