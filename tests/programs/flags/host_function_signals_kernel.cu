// A kernel waits for a flag that a host function sets, and then reads what that function's stream
// has computed. The function is enqueued too early. The fix enqueues it after the work.
// bad: error read-write
// prints: PASS
#include <cuda/atomic>

#include "arrays.h"

using Flag = cuda::atomic_ref<int, cuda::thread_scope_system>;

__global__ void produce(int* request) { *request = 21; }

__global__ void serve(const int* request, int* flag, int* answer) {
  while (Flag(*flag).load(cuda::memory_order_acquire) == 0) {
  }
  *answer = 2 * *request;
}

void Raise(void* flag) { Flag(*static_cast<int*>(flag)).store(1, cuda::memory_order_release); }

int main(int argc, char** argv) {
  int *request = Zeros<int>(1), *answer = Zeros<int>(1), *flag;
  CHECK(cudaMallocHost(&flag, sizeof(int)));
  *flag = 0;
  cudaStream_t producer, consumer;
  CHECK(cudaStreamCreate(&producer));
  CHECK(cudaStreamCreate(&consumer));
  serve<<<1, 1, 0, consumer>>>(request, flag, answer);
  if (!IsOk(argc, argv)) CHECK(cudaLaunchHostFunc(producer, Raise, flag));
  produce<<<1, 1, 0, producer>>>(request);
  if (IsOk(argc, argv)) CHECK(cudaLaunchHostFunc(producer, Raise, flag));
  return Verdict(Download(answer, 1)[0] == 42 || !IsOk(argc, argv));
}
