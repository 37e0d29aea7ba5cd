// A function uploads a local vector with a batched copy that reads its source in stream order.
// It returns without waiting, so the vector is deleted while the copy may not have run.
// bad: error use-after-free
#include <numeric>
#include <vector>

#include "kernels.h"

constexpr int kOffsets = 1024;

void UploadOffsets(void* to, cudaStream_t stream, bool wait) {
  std::vector<int> offsets(kOffsets);
  std::iota(offsets.begin(), offsets.end(), 0);
  const void* from = offsets.data();
  size_t bytes = kOffsets * sizeof(int), first = 0;
  cudaMemcpyAttributes how = {};
  how.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
  CHECK(cudaMemcpyBatchAsync(&to, &from, &bytes, 1, &how, &first, 1, stream));
  if (wait) CHECK(cudaStreamSynchronize(stream));
}

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  int* offsets;
  cudaStream_t stream;
  CHECK(cudaMalloc(&offsets, kOffsets * sizeof(int)));
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

  UploadOffsets(offsets, stream, ok);
  CHECK(cudaStreamSynchronize(stream));
}
