// A kernel declares its block and cluster sizes, so its launch gives only a count of clusters.
// It writes all 2,048 elements, and another stream reads the last 256 without waiting.
// bad: error read-write
#include "kernels.h"

__block_size__((256, 1, 1), (2, 1, 1)) __global__ void mark(float* out) {
  out[blockIdx.x * blockDim.x + threadIdx.x] = 1;
}

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  const int clusters = 4, n = clusters * 2 * 256;
  float *x, *y;
  cudaStream_t a, b;
  CHECK(cudaMalloc(&x, n * sizeof(float)));
  CHECK(cudaMalloc(&y, 256 * sizeof(float)));
  CHECK(cudaStreamCreate(&a));
  CHECK(cudaStreamCreate(&b));

  mark<<<clusters, 1, 0, a>>>(x);
  CHECK(cudaGetLastError());
  if (ok) CHECK(cudaStreamSynchronize(a));
  scale<<<1, 256, 0, b>>>(x + n - 256, y, 2, 256);
  CHECK(cudaDeviceSynchronize());
}
