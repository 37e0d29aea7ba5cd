// Built with machine code only, so a kernel stands for all of each buffer that it is given.
// Two streams race on such a buffer, and a race that is only possible must not exit 0.
// bad: any read-write
// nvcc: -arch=compute_90 -code=sm_90
#include "kernels.h"

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  const int n = 4096;
  float *x, *y;
  cudaStream_t a, b;
  CHECK(cudaMalloc(&x, n * sizeof(float)));
  CHECK(cudaMalloc(&y, n * sizeof(float)));
  CHECK(cudaStreamCreateWithFlags(&a, cudaStreamNonBlocking));
  CHECK(cudaStreamCreateWithFlags(&b, cudaStreamNonBlocking));

  fill<<<n / 256, 256, 0, a>>>(x, 1, n);
  if (ok) CHECK(cudaStreamSynchronize(a));
  CHECK(cudaMemcpyAsync(y, x, n * sizeof(float), cudaMemcpyDeviceToDevice, b));
  CHECK(cudaDeviceSynchronize());
}
