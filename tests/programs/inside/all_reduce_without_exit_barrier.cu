// A one-shot all-reduce meets its peer by volatile flags with no fence, which is enough for what
// earlier kernels wrote. With no such meeting at its end, the next layer overwrites what the peer
// still reads. The fix adds that.
// bad: error read-write
// prints: PASS
// devices: 2
#include "arrays.h"

constexpr int kBlocks = 2, kThreads = 64, kCount = kBlocks * kThreads, kSteps = 3;

struct Rank {
  int* x;
  volatile int* flags;  // By meeting and block.
};

__device__ void meet(Rank self, Rank peer, int meeting, int round) {
  __syncthreads();
  if (threadIdx.x == 0) {
    peer.flags[meeting * kBlocks + blockIdx.x] = round;
    while (self.flags[meeting * kBlocks + blockIdx.x] < round) {
    }
  }
  __syncthreads();
}

__global__ void layer(int* x, int value) { x[blockIdx.x * kThreads + threadIdx.x] = value; }

__global__ void all_reduce(Rank self, Rank peer, int* out, int round, bool meets_at_end) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  meet(self, peer, 0, round);
  out[i] = self.x[i] + peer.x[i];
  if (meets_at_end) meet(self, peer, 1, round);
}

int main(int argc, char** argv) {
  Rank ranks[2];
  int* outs[2];
  for (int r = 0; r < 2; ++r) {
    CHECK(cudaSetDevice(r));
    CHECK(cudaDeviceEnablePeerAccess(1 - r, 0));
    ranks[r] = {Zeros<int>(kCount), Zeros<int>(2 * kBlocks)};
    outs[r] = Zeros<int>(kCount);
  }
  for (int step = 1; step <= kSteps; ++step) {
    for (int r = 0; r < 2; ++r) {
      CHECK(cudaSetDevice(r));
      layer<<<kBlocks, kThreads>>>(ranks[r].x, step);
      all_reduce<<<kBlocks, kThreads>>>(ranks[r], ranks[1 - r], outs[r], step, IsOk(argc, argv));
    }
  }
  return Verdict(Download(outs[1], kCount)[0] == 2 * kSteps);
}
