// The host polls the event of the kernel where it should poll that of the download.
// bad: error read-write
#include "kernels.h"

int main(int argc, char** argv) {
  float *x = NewArray(), *result;
  CHECK(cudaMallocHost(&result, kBytes));
  const cudaStream_t stream = NewStream();
  cudaEvent_t computed, downloaded;
  CHECK(cudaEventCreate(&computed));
  CHECK(cudaEventCreate(&downloaded));

  Produce(stream, x);
  CHECK(cudaEventRecord(computed, stream));
  CHECK(cudaMemcpyAsync(result, x, kBytes, cudaMemcpyDeviceToHost, stream));
  CHECK(cudaEventRecord(downloaded, stream));
  while (cudaEventQuery(IsMended(argc, argv) ? downloaded : computed) == cudaErrorNotReady) {
  }
  std::printf("%g\n", result[kCount - 1]);
  CHECK(cudaDeviceSynchronize());
}
