// A loader tells the main thread through an eventfd that a buffer is ready.
// That orders the two threads, but the buggy loader has not waited for its stream.
// bad: error read-write
#include <sys/eventfd.h>

#include <thread>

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
  const int loaded = eventfd(0, 0);
  CHECK(loaded < 0);

  std::thread loader([&] {
    fill<<<n / 256, 256, 0, a>>>(x, 1, n);
    if (ok) CHECK(cudaStreamSynchronize(a));
    CHECK(eventfd_write(loaded, 1));
  });
  eventfd_t count;
  CHECK(eventfd_read(loaded, &count));
  scale<<<n / 256, 256, 0, b>>>(x, y, 2, n);
  loader.join();
  CHECK(cudaDeviceSynchronize());
}
