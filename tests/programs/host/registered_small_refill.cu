// A vector of token ids, smaller than a page, is pinned with cudaHostRegister.
// The host refills it while its upload is still queued.
// bad: error read-write
#include <vector>

#include "kernels.h"

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  std::vector<int> tokens(512);
  const size_t bytes = tokens.size() * sizeof(int);
  int* device;
  cudaStream_t stream;
  CHECK(cudaHostRegister(tokens.data(), bytes, cudaHostRegisterDefault));
  CHECK(cudaMalloc(&device, bytes));
  CHECK(cudaStreamCreate(&stream));

  for (int step = 0; step < 3; ++step) {
    for (int& token : tokens) token = step;
    CHECK(cudaMemcpyAsync(device, tokens.data(), bytes, cudaMemcpyHostToDevice, stream));
    if (ok) CHECK(cudaStreamSynchronize(stream));
  }
  CHECK(cudaStreamSynchronize(stream));
  CHECK(cudaHostUnregister(tokens.data()));
}
