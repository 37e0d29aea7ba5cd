// Each step's token goes through its own slot of one pinned page, but the ring is too short.
// bad: error read-write
#include "kernels.h"

int main(int argc, char** argv) {
  const int steps = 8, slots = IsMended(argc, argv) ? steps : steps / 2;
  int *ring, *tokens;
  CHECK(cudaMallocHost(&ring, steps * sizeof(int)));
  CHECK(cudaMalloc(&tokens, steps * sizeof(int)));
  const cudaStream_t stream = NewStream();

  for (int step = 0; step < steps; ++step) {
    int* slot = ring + step % slots;
    *slot = step;
    CHECK(cudaMemcpyAsync(tokens + step, slot, sizeof(int), cudaMemcpyHostToDevice, stream));
  }
  CHECK(cudaDeviceSynchronize());
}
