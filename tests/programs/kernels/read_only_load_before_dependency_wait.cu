// A dependent launch reads its input after the wait, but through a `const __restrict__` pointer.
// That is a read-only load, which ptxas 13.0 moves above the wait. A plain load stays below it.
// bad: any read-write
#include "kernels.h"

__global__ void produce(float* x) {
  cudaTriggerProgrammaticLaunchCompletion();
  x[threadIdx.x] = 1;
}

__global__ void consume_read_only(const float* __restrict__ in, const float* __restrict__ weights,
                                  float* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[n + i] = weights[i] * 3;
  cudaGridDependencySynchronize();
  out[i] = in[i] + 1;
}

__global__ void consume_plain(const float* in, const float* __restrict__ weights, float* out,
                              int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[n + i] = weights[i] * 3;
  cudaGridDependencySynchronize();
  out[i] = in[i] + 1;
}

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  const int n = 256;
  float *x, *weights, *y;
  cudaStream_t stream;
  CHECK(cudaMalloc(&x, n * sizeof(float)));
  CHECK(cudaMalloc(&weights, n * sizeof(float)));
  CHECK(cudaMalloc(&y, 2 * n * sizeof(float)));
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaMemset(weights, 0, n * sizeof(float)));
  CHECK(cudaDeviceSynchronize());

  cudaLaunchAttribute overlap = {cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {1, n, 0, stream, &overlap, 1};
  produce<<<1, n, 0, stream>>>(x);
  CHECK(cudaLaunchKernelEx(&config, ok ? consume_plain : consume_read_only, x, weights, y, n));
  CHECK(cudaDeviceSynchronize());
}
