// cublasDestroy waits for the device, so a GEMM's result may be downloaded after it.
// The buggy twin downloads first, on a stream that does not wait for the handle's.
// bad: error read-write
// nvcc: -lcublas
#include <cublas_v2.h>

#include "kernels.h"

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  const int n = 16;
  const float alpha = 1, beta = 0;
  float *a, *c, result[n * n];
  cudaStream_t stream;
  cublasHandle_t handle;
  CHECK(cudaMalloc(&a, sizeof result));
  CHECK(cudaMalloc(&c, sizeof result));
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cublasCreate(&handle));
  CHECK(cublasSetStream(handle, stream));

  CHECK(cudaMemsetAsync(a, 0, sizeof result, stream));
  CHECK(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &alpha, a, n, a, n, &beta, c, n));
  if (ok) CHECK(cublasDestroy(handle));
  CHECK(cudaMemcpy(result, c, sizeof result, cudaMemcpyDeviceToHost));
  if (!ok) CHECK(cublasDestroy(handle));
  CHECK(cudaDeviceSynchronize());
}
