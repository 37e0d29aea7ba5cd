// The host sets a counter at the head of a pinned batch, which no copy reads, and then refills
// the tokens in the same page. That is a certain race only if their upload is still queued.
// bad: error read-write
#include "kernels.h"

struct Batch {
  int step;
  int tokens[256];
};

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  Batch* batch;
  int* device;
  cudaStream_t stream;
  const size_t bytes = sizeof batch->tokens;
  CHECK(cudaMallocHost(&batch, sizeof(Batch)));
  CHECK(cudaMalloc(&device, bytes));
  CHECK(cudaStreamCreate(&stream));

  for (int step = 0; step < 3; ++step) {
    batch->step = step;
    if (ok) CHECK(cudaStreamSynchronize(stream));
    for (int& token : batch->tokens) token = step;
    CHECK(cudaMemcpyAsync(device, batch->tokens, bytes, cudaMemcpyHostToDevice, stream));
  }
  CHECK(cudaStreamSynchronize(stream));
}
