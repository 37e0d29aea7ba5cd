// The main thread never waits for a loader, and only happens to come later.
// Both log under one mutex, which has no condition variable and proves no order.
// bad: any read-write
#include <unistd.h>

#include <mutex>
#include <thread>

#include "kernels.h"

void Log(const char* text) {
  static std::mutex mutex;
  std::lock_guard<std::mutex> lock(mutex);
  std::puts(text);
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

  std::thread loader([&] {
    fill<<<n / 256, 256, 0, a>>>(x, 1, n);
    CHECK(cudaStreamSynchronize(a));
    Log("loaded");
  });
  usleep(300000);  // Other set-up work.
  if (ok) loader.join();
  Log("serving");
  scale<<<n / 256, 256, 0, b>>>(x, y, 2, n);
  if (!ok) loader.join();
  CHECK(cudaDeviceSynchronize());
}
