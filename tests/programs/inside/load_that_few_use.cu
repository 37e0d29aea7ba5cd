// Every warp loads a counter, and the first thread stores its successor. The last warp also uses
// what it loaded, which may be either. In the fix only the first warp uses it.
// bad: error read-write
// prints: PASS
#include "arrays.h"

constexpr int kThreads = 128;

__global__ void advance(int* count, int* seen, unsigned user) {
  int old;
  asm volatile("ld.global.b32 %0, [%1];" : "=r"(old) : "l"(count) : "memory");
  if (threadIdx.x == user) *seen = old;
  if (threadIdx.x == 0) *count = old + 1;
}

int main(int argc, char** argv) {
  int* words;
  CHECK(cudaMallocHost(&words, 2 * sizeof(int)));
  words[0] = 6;
  advance<<<1, kThreads>>>(words, words + 1, IsOk(argc, argv) ? 1 : kThreads - 1);
  CHECK(cudaDeviceSynchronize());
  return Verdict(words[0] == 7);
}
