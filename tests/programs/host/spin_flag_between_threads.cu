// A loader waits for its stream and raises an atomic flag, which the main thread spins on.
// The buggy twin only sleeps. The two look alike from outside, so both are possible races.
// bad: any read-write
// ok: no errors
#include <unistd.h>

#include <atomic>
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

  std::atomic<bool> loaded{false};
  std::thread loader([&] {
    fill<<<n / 256, 256, 0, a>>>(x, 1, n);
    CHECK(cudaStreamSynchronize(a));
    loaded = true;
  });
  if (ok) {
    while (!loaded) std::this_thread::yield();
  } else {
    usleep(300000);
  }
  scale<<<n / 256, 256, 0, b>>>(x, y, 2, n);
  loader.join();
  CHECK(cudaDeviceSynchronize());
}
