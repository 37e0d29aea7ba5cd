// Two threads each move a buffer through pageable scratch, with a download and an upload.
// The buggy twin gives both the same scratch, so one's download races with the other's upload.
// bad: any read-write
#include <thread>
#include <vector>

#include "kernels.h"

constexpr size_t kScratchBytes = 1 << 16;

void Move(char* scratch, int value) {
  const cudaStream_t stream = cudaStreamPerThread;
  char *from, *to;
  CHECK(cudaMalloc(&from, kScratchBytes));
  CHECK(cudaMalloc(&to, kScratchBytes));
  CHECK(cudaMemsetAsync(from, value, kScratchBytes, stream));
  CHECK(cudaMemcpyAsync(scratch, from, kScratchBytes, cudaMemcpyDeviceToHost, stream));
  CHECK(cudaStreamSynchronize(stream));
  CHECK(cudaMemcpyAsync(to, scratch, kScratchBytes, cudaMemcpyHostToDevice, stream));
  CHECK(cudaStreamSynchronize(stream));
}

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  std::vector<char> scratch(2 * kScratchBytes);
  std::thread first(Move, scratch.data(), 1);
  std::thread second(Move, scratch.data() + (ok ? kScratchBytes : 0), 2);
  first.join();
  second.join();
}
