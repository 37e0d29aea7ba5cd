// The main thread waits for a download and reads it. A second thread then reads the same page,
// but never waited. The relaxed counter fixes this run's timing and orders nothing.
// bad: any read-write
#include <atomic>
#include <thread>

#include "kernels.h"

std::atomic<int> stage{0};

void Reach(int next) { stage.store(next, std::memory_order_relaxed); }

void Await(int wanted) {
  while (stage.load(std::memory_order_relaxed) < wanted) std::this_thread::yield();
}

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  const size_t bytes = 1024;
  int *device, *tokens, first, second;
  cudaStream_t stream;
  CHECK(cudaMalloc(&device, bytes));
  CHECK(cudaMallocHost(&tokens, bytes));
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaMemsetAsync(device, 0, bytes, stream));
  CHECK(cudaMemcpyAsync(tokens, device, bytes, cudaMemcpyDeviceToHost, stream));

  std::thread detokenizer([&] {
    if (ok) CHECK(cudaStreamSynchronize(stream));
    Reach(1);
    Await(2);
    second = tokens[1];
    Reach(3);
  });
  Await(1);
  CHECK(cudaStreamSynchronize(stream));
  first = tokens[0];
  Reach(2);
  Await(3);
  detokenizer.join();
  std::printf("tokens %d %d\n", first, second);
}
