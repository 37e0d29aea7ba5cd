// Built with machine code only, so no kernel's use of a __device__ array can be seen.
// Two streams race on that array, and what could hide a race must not exit 0.
// bad: not clean
// nvcc: -arch=compute_90 -code=sm_90
#include "kernels.h"

__device__ float table[256];

__global__ void update() { table[threadIdx.x] = 1; }
__global__ void look_up(float* out) { out[threadIdx.x] = table[threadIdx.x]; }

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  float* out;
  cudaStream_t a, b;
  CHECK(cudaMalloc(&out, sizeof table));
  CHECK(cudaStreamCreate(&a));
  CHECK(cudaStreamCreate(&b));

  update<<<1, 256, 0, a>>>();
  if (ok) CHECK(cudaStreamSynchronize(a));
  look_up<<<1, 256, 0, b>>>(out);
  CHECK(cudaDeviceSynchronize());
}
