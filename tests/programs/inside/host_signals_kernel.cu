// A kernel waits for a flag in pinned memory, and then reads what the host has put there. The host
// raises the flag before it has written. The fix raises it after.
// bad: error read-write
// prints: PASS
#include <cuda/atomic>

#include "arrays.h"

using Flag = cuda::atomic_ref<int, cuda::thread_scope_system>;

__global__ void serve(const int* request, int* flag, int* answer) {
  while (Flag(*flag).load(cuda::memory_order_acquire) == 0) {
  }
  *answer = 2 * *request;
}

int main(int argc, char** argv) {
  int *request, *flag, *answer = Zeros<int>(1);
  CHECK(cudaMallocHost(&request, sizeof(int)));
  CHECK(cudaMallocHost(&flag, sizeof(int)));
  *flag = 0;
  serve<<<1, 1>>>(request, flag, answer);
  if (!IsOk(argc, argv)) Flag(*flag).store(1, cuda::memory_order_release);
  *static_cast<volatile int*>(request) = 21;
  if (IsOk(argc, argv)) Flag(*flag).store(1, cuda::memory_order_release);
  return Verdict(Download(answer, 1)[0] == 42 || !IsOk(argc, argv));
}
