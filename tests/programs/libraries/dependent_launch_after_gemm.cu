// A programmatic launch may overlap the kernel before it, also one that cuBLAS launched.
// So it must make its dependency wait before it reads the GEMM's result.
// bad: any read-write
// nvcc: -lcublas
#include <cublas_v2.h>

#include "kernels.h"

template <bool kWait>
__global__ void relu(const float* in, float* out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (kWait) cudaGridDependencySynchronize();
  out[i] = fmaxf(in[i], 0.0f);
}

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  const int n = 64;
  const size_t bytes = n * n * sizeof(float);
  const float alpha = 1, beta = 0;
  float *a, *c, *out;
  cudaStream_t stream;
  cublasHandle_t handle;
  CHECK(cudaMalloc(&a, bytes));
  CHECK(cudaMalloc(&c, bytes));
  CHECK(cudaMalloc(&out, bytes));
  CHECK(cudaStreamCreate(&stream));
  CHECK(cublasCreate(&handle));
  CHECK(cublasSetStream(handle, stream));
  CHECK(cudaMemsetAsync(a, 0, bytes, stream));

  cudaLaunchAttribute overlap = {cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {n, n, 0, stream, &overlap, 1};
  CHECK(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &alpha, a, n, a, n, &beta, c, n));
  CHECK(cudaLaunchKernelEx(&config, ok ? relu<true> : relu<false>, c, out));
  CHECK(cudaDeviceSynchronize());
  CHECK(cublasDestroy(handle));
}
