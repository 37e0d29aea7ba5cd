// A file is read into one half of a pinned buffer while the other is uploaded. The event that
// guards each half is recorded before its upload, not after.
// bad: error read-write
#include <fcntl.h>
#include <unistd.h>

#include "kernels.h"

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  float *x = NewArray(), *staging;
  CHECK(cudaMallocHost(&staging, 2 * kBytes));
  const cudaStream_t stream = NewStream();
  cudaEvent_t uploaded[2];
  for (cudaEvent_t& event : uploaded) CHECK(cudaEventCreate(&event));
  const int file = open("/dev/zero", O_RDONLY);

  for (int chunk = 0; chunk < 4; ++chunk) {
    float* half = staging + chunk % 2 * kCount;
    CHECK(cudaEventSynchronize(uploaded[chunk % 2]));
    CHECK(read(file, half, kBytes) != kBytes);
    if (!ok) CHECK(cudaEventRecord(uploaded[chunk % 2], stream));
    CHECK(cudaMemcpyAsync(x, half, kBytes, cudaMemcpyHostToDevice, stream));
    if (ok) CHECK(cudaEventRecord(uploaded[chunk % 2], stream));
  }
  CHECK(cudaDeviceSynchronize());
}
