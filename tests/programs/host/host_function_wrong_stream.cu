// A host function sums a download, but is enqueued on another stream than the download.
// bad: error read-write
#include "kernels.h"

void CUDART_CB print_sum(void* data) {
  float sum = 0;
  for (int i = 0; i < kCount; ++i) sum += static_cast<float*>(data)[i];
  std::printf("sum %g\n", sum);
}

int main(int argc, char** argv) {
  float *x = NewArray(), *result;
  CHECK(cudaMallocHost(&result, kBytes));
  const cudaStream_t compute = NewStream(), other = NewStream();

  for (int pass = 0; pass < 2; ++pass) {
    Produce(compute, x);
    CHECK(cudaMemcpyAsync(result, x, kBytes, cudaMemcpyDeviceToHost, compute));
    CHECK(cudaLaunchHostFunc(IsMended(argc, argv) ? compute : other, print_sum, result));
  }
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaFreeHost(result));
}
