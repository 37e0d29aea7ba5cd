// A __constant__ gain is set for the next launch while the last may still be reading it.
// bad: error read-write
#include "kernels.h"

__constant__ float gain;

__global__ void amplify(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] *= gain; }

int main(int argc, char** argv) {
  float* x = NewArray();
  const cudaStream_t compute = NewStream(), setup = NewStream();

  for (const float value : {2.0f, 3.0f}) {
    CHECK(cudaMemcpyToSymbolAsync(gain, &value, sizeof value, 0, cudaMemcpyHostToDevice, setup));
    CHECK(cudaStreamSynchronize(setup));
    amplify<<<kCount / 256, 256, 0, compute>>>(x);
    if (IsMended(argc, argv)) CHECK(cudaStreamSynchronize(compute));
  }
  CHECK(cudaDeviceSynchronize());
}
