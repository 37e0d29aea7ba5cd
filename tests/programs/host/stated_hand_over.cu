// A loader raises an atomic flag that the main thread spins on, and both state that hand-over.
// It passes on only what the loader has waited for, and the buggy loader has not waited.
// bad: error read-write
#include <atomic>
#include <thread>

#include "kernels.h"
#include "racecheck/annotate.h"

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  const int n = 4096;
  float *x, *y;
  cudaStream_t producer, consumer;
  CHECK(cudaMalloc(&x, n * sizeof(float)));
  CHECK(cudaMalloc(&y, n * sizeof(float)));
  CHECK(cudaStreamCreateWithFlags(&producer, cudaStreamNonBlocking));
  CHECK(cudaStreamCreateWithFlags(&consumer, cudaStreamNonBlocking));

  std::atomic<bool> loaded{false};
  std::thread loader([&] {
    fill<<<n / 256, 256, 0, producer>>>(x, 1, n);
    if (ok) CHECK(cudaStreamSynchronize(producer));
    racecheck_release_flag(&loaded);
    loaded = true;
  });
  while (!loaded) std::this_thread::yield();
  racecheck_acquire_flag(&loaded);
  scale<<<n / 256, 256, 0, consumer>>>(x, y, 2, n);
  loader.join();
  CHECK(cudaDeviceSynchronize());
}
