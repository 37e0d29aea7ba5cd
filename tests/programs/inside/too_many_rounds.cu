// A producer and a consumer take more turns than are followed. Neither could wait for the other's
// end.
// ok: no errors
// prints: PASS
#include <cuda/atomic>

#include "arrays.h"

constexpr int kRounds = 400;

using Flag = cuda::atomic_ref<int, cuda::thread_scope_device>;

__global__ void produce(int* box, int* sent, int* taken) {
  for (int round = 0; round < kRounds; ++round) {
    while (Flag(*taken).load(cuda::memory_order_acquire) < round) {
    }
    box[round % 2] = 1;
    Flag(*sent).store(round + 1, cuda::memory_order_release);
  }
}

__global__ void consume(const int* box, int* sent, int* taken, int* sum) {
  for (int round = 0; round < kRounds; ++round) {
    while (Flag(*sent).load(cuda::memory_order_acquire) <= round) {
    }
    *sum += box[round % 2];
    Flag(*taken).store(round + 1, cuda::memory_order_release);
  }
}

int main(int, char**) {
  int *box = Zeros<int>(2), *sent = Zeros<int>(1), *taken = Zeros<int>(1), *sum = Zeros<int>(1);
  cudaStream_t producer, consumer;
  CHECK(cudaStreamCreate(&producer));
  CHECK(cudaStreamCreate(&consumer));
  consume<<<1, 1, 0, consumer>>>(box, sent, taken, sum);
  produce<<<1, 1, 0, producer>>>(box, sent, taken);
  return Verdict(Download(sum, 1)[0] == kRounds);
}
