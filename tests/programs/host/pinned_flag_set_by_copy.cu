// The host spins on a pinned flag that a stream's copy sets, and then reads a download.
// That is a valid order only if the flag's copy is queued after the download.
// bad: any read-write
// ok: no errors
// prints: first byte 7
#include <atomic>

#include "kernels.h"

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  const size_t bytes = 1 << 16;
  char *source, *result;
  int *raised, *flag;
  cudaStream_t stream;
  CHECK(cudaMalloc(&source, bytes));
  CHECK(cudaMalloc(&raised, sizeof(int)));
  CHECK(cudaMallocHost(&result, bytes));
  CHECK(cudaMallocHost(&flag, sizeof(int)));
  CHECK(cudaStreamCreate(&stream));
  *flag = 0;
  CHECK(cudaMemsetAsync(source, 7, bytes, stream));
  CHECK(cudaMemsetAsync(raised, 1, sizeof(int), stream));

  if (!ok) CHECK(cudaMemcpyAsync(flag, raised, sizeof(int), cudaMemcpyDeviceToHost, stream));
  CHECK(cudaMemcpyAsync(result, source, bytes, cudaMemcpyDeviceToHost, stream));
  if (ok) CHECK(cudaMemcpyAsync(flag, raised, sizeof(int), cudaMemcpyDeviceToHost, stream));
  while (*static_cast<volatile int*>(flag) == 0) {
  }
  std::atomic_thread_fence(std::memory_order_acquire);
  std::printf("first byte %d\n", result[0]);
  CHECK(cudaStreamSynchronize(stream));
}
