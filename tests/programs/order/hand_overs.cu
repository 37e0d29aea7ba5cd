// A loader thread fills a buffer that the main thread then uses. The main thread always comes
// later, and no synchronisation is seen. The argument says what is wrong with their hand-over.
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <string>
#include <thread>

#include "arrays.h"

int main(int argc, char** argv) {
  const std::string fault = argc > 1 ? argv[1] : "";
  float* x = Zeros<float>(kCount);
  float* y = Zeros<float>(kCount);
  const cudaStream_t load = NewStream(), use = NewStream();
  std::atomic<bool> loaded{false};
  std::mutex mutex;

  std::thread loader([&] {
    const std::lock_guard<std::mutex> lock(mutex);
    set_all<<<kCount / 256, 256, 0, load>>>(x);
    loaded = true;
    float first;
    if (fault == "blocking-copy") {
      CHECK(cudaMemcpyAsync(&first, x, sizeof first, cudaMemcpyDeviceToHost, load));
    }
    CHECK(cudaStreamSynchronize(load));
  });
  usleep(300000);
  // The flag is raised before the wait. The mutex would not stop a main thread that came first.
  while (fault == "early-flag" && !loaded) usleep(1000);
  if (fault == "mutex") {
    const std::lock_guard<std::mutex> lock(mutex);
  }
  double_all<<<kCount / 256, 256, 0, use>>>(x, y);
  loader.join();
  std::printf("%g\n", Download(y, 1)[0]);
}
