// A sender puts each value and its flag in one volatile word, as NCCL's low-latency protocol does,
// and has ended when the receiver first looks. The receiver reads once. The fix polls for the flag.
// bad: error read-write
// prints: PASS
#include "arrays.h"

constexpr int kCount = 64;

using Word = unsigned long long;

__global__ void send(volatile Word* inbox) { inbox[threadIdx.x] = Word{1} << 32 | threadIdx.x; }

__global__ void receive_once(const volatile Word* inbox, int* out) {
  out[threadIdx.x] = static_cast<int>(inbox[threadIdx.x]);
}

__global__ void receive(const volatile Word* inbox, int* out) {
  Word word;
  do {
    word = inbox[threadIdx.x];
  } while (word >> 32 != 1);
  out[threadIdx.x] = static_cast<int>(word);
}

int main(int argc, char** argv) {
  Word* inbox;
  int* out;
  cudaStream_t sender, receiver;
  CHECK(cudaMalloc(&inbox, kCount * sizeof(Word)));
  CHECK(cudaMemset(inbox, 0, kCount * sizeof(Word)));
  CHECK(cudaMallocHost(&out, kCount * sizeof(int)));
  CHECK(cudaStreamCreate(&sender));
  CHECK(cudaStreamCreate(&receiver));
  send<<<1, kCount, 0, sender>>>(inbox);
  (IsOk(argc, argv) ? receive : receive_once)<<<1, kCount, 0, receiver>>>(inbox, out);
  CHECK(cudaDeviceSynchronize());
  return Verdict(out[kCount - 1] == kCount - 1);
}
