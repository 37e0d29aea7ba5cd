// Races whose replays must not be misread. The argument picks one.
#include <unistd.h>

#include <string>

#include "arrays.h"

// Each warp stores its number in one word, with no barrier.
__global__ void last_warp_wins(int* winner) {
  if (threadIdx.x % 32 == 0) *winner = threadIdx.x / 32;
}

// A virtual device does not interpret this register.
__global__ void count_events(float* out) {
  unsigned count;
  asm("mov.u32 %0, %%pm0;" : "=r"(count));
  *out = count;
}

int main(int argc, char** argv) {
  const std::string race = argc > 1 ? argv[1] : "";
  float* x = Zeros<float>(kCount);
  float* y = Zeros<float>(kCount);
  const cudaStream_t a = NewStream(), b = NewStream();
  if (race == "inside") {
    last_warp_wins<<<1, 512>>>(reinterpret_cast<int*>(x));
    return Download(x, 1).empty();
  }
  if (race == "skipped") {
    count_events<<<1, 1, 0, a>>>(x);
    CHECK(cudaMemcpyAsync(y, x, kBytes, cudaMemcpyDeviceToDevice, b));
    return cudaDeviceSynchronize();
  }
  // Every run but the first makes one more call.
  if (race == "changing" && access(argv[2], F_OK) == 0) CHECK(cudaMemsetAsync(y, 0, kBytes, b));
  if (race == "changing") std::fclose(std::fopen(argv[2], "w"));
  fill<<<kCount / 256, 256, 0, a>>>(x, race == "harmless" || race == "logged" ? 0 : 1, kCount);
  scale<<<kCount / 256, 256, 0, b>>>(x, y, race == "noisy" ? getpid() : 2, kCount);
  std::printf("process %d\n", getpid());
  CHECK(cudaDeviceSynchronize());
  return race != "logged" && Download(y, 1).empty();
}
