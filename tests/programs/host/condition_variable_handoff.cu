// A worker announces its result through a condition variable before its stream has finished it.
// bad: error read-write
#include <condition_variable>
#include <mutex>
#include <thread>

#include "kernels.h"

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  float *x = NewArray(), *y = NewArray();
  const cudaStream_t load = NewStream(), compute = NewStream();
  std::mutex mutex;
  std::condition_variable changed;
  bool ready = false;

  std::thread worker([&] {
    Produce(load, x);
    if (ok) CHECK(cudaStreamSynchronize(load));
    {
      const std::lock_guard<std::mutex> lock(mutex);
      ready = true;
    }
    changed.notify_one();
  });
  {
    std::unique_lock<std::mutex> lock(mutex);
    changed.wait(lock, [&] { return ready; });
  }
  Consume(compute, x, y);
  worker.join();
  CHECK(cudaDeviceSynchronize());
}
