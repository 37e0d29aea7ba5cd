// One kernel hands volatile data to another by a volatile flag. The fix puts a fence between them.
// bad: error read-write
// prints: PASS
#include "arrays.h"

__global__ void send(volatile int* data, volatile int* flag, bool fences) {
  *data = 7;
  if (fences) __threadfence();
  *flag = 1;
}

__global__ void receive(const volatile int* data, const volatile int* flag, int* out) {
  while (*flag == 0) {
  }
  *out = *data;
}

int main(int argc, char** argv) {
  int *data = Zeros<int>(1), *flag = Zeros<int>(1), *out = Zeros<int>(1);
  cudaStream_t sender, receiver;
  CHECK(cudaStreamCreate(&sender));
  CHECK(cudaStreamCreate(&receiver));
  receive<<<1, 1, 0, receiver>>>(data, flag, out);
  send<<<1, 1, 0, sender>>>(data, flag, IsOk(argc, argv));
  return Verdict(Download(out, 1)[0] == 7);
}
