// Newer NCCLs have a twin of each collective that takes a config, and null means the plain call.
// The program uses it where it exists, and another stream reads the result without waiting.
// bad: error read-write
// nvcc: -lnccl
#include <dlfcn.h>
#include <nccl.h>

#include "kernels.h"

ncclResult_t Sum(const float* in, float* out, size_t count, ncclComm_t comm, cudaStream_t stream) {
  using WithConfig = ncclResult_t(const void*, void*, size_t, ncclDataType_t, ncclRedOp_t,
                                  ncclComm_t, cudaStream_t, const void* config);
  auto* with_config = reinterpret_cast<WithConfig*>(dlsym(RTLD_DEFAULT, "ncclAllReduceConfig"));
  return with_config ? with_config(in, out, count, ncclFloat, ncclSum, comm, stream, nullptr)
                     : ncclAllReduce(in, out, count, ncclFloat, ncclSum, comm, stream);
}

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  const int n = 4096;
  float *x, *y;
  cudaStream_t a, b;
  CHECK(cudaMalloc(&x, n * sizeof(float)));
  CHECK(cudaMalloc(&y, n * sizeof(float)));
  CHECK(cudaStreamCreateWithFlags(&a, cudaStreamNonBlocking));
  CHECK(cudaStreamCreateWithFlags(&b, cudaStreamNonBlocking));
  float* z;
  ncclComm_t comm;
  CHECK(cudaMalloc(&z, n * sizeof(float)));
  CHECK(ncclCommInitAll(&comm, 1, nullptr));

  fill<<<n / 256, 256, 0, a>>>(x, 1, n);
  CHECK(Sum(x, y, n, comm, a));
  if (ok) CHECK(cudaStreamSynchronize(a));
  scale<<<n / 256, 256, 0, b>>>(y, z, 2, n);
  CHECK(cudaDeviceSynchronize());
  CHECK(ncclCommDestroy(comm));
}
