// A promise is kept before the upload that it stands for has finished.
// bad: error read-write
#include <future>
#include <thread>

#include "kernels.h"

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  float *x = NewArray(), *y = NewArray();
  const cudaStream_t load = NewStream(), compute = NewStream();
  std::promise<void> loaded;
  std::future<void> result = loaded.get_future();

  std::thread worker([&] {
    Produce(load, x);
    if (ok) CHECK(cudaStreamSynchronize(load));
    loaded.set_value();
  });
  result.get();
  Consume(compute, x, y);
  worker.join();
  CHECK(cudaDeviceSynchronize());
}
