// A top-k kernel finds its threshold, and each winner then claims an output position with an
// integer atomic. The order differs from run to run and between ranks that must agree. The fix
// numbers the winners by a prefix count, in index order.
#include <vector>

#include "check.h"

constexpr int kRows = 4, kKeys = 256, kTop = 64;

template <bool kStable>
__global__ void top_k(const unsigned* scores, int* chosen) {
  __shared__ int claimed, per_warp[kKeys / 32];
  const int key = threadIdx.x;
  const unsigned score = scores[blockIdx.x * kKeys + key];
  if (key == 0) claimed = 0;
  unsigned threshold = 0;
  for (unsigned bit = 1u << 15; bit != 0; bit >>= 1) {
    if (__syncthreads_count(score >= (threshold | bit)) >= kTop) threshold |= bit;
  }
  const bool wins = score >= threshold;
  int position = 0;
  if (kStable) {
    const unsigned winners = __ballot_sync(~0u, wins);
    if (key % 32 == 0) per_warp[key / 32] = __popc(winners);
    __syncthreads();
    for (int w = 0; w < key / 32; ++w) position += per_warp[w];
    position += __popc(winners & ((1u << key % 32) - 1));
  } else if (wins) {
    position = atomicAdd(&claimed, 1);
  }
  if (wins && position < kTop) chosen[blockIdx.x * kTop + position] = key;
}

int main(int argc, char** argv) {
  const bool ok = argc > 1 && std::strcmp(argv[1], "ok") == 0;
  std::vector<unsigned> input(kRows * kKeys);
  for (unsigned i = 0; i < input.size(); ++i) input[i] = i * 40503u % 65536u;  // No ties.
  unsigned* scores;
  int* chosen;
  CHECK(cudaMalloc(&scores, input.size() * sizeof(unsigned)));
  CHECK(cudaMalloc(&chosen, kRows * kTop * sizeof(int)));
  CHECK(cudaMemcpy(scores, input.data(), input.size() * sizeof(unsigned), cudaMemcpyHostToDevice));
  const auto select = ok ? top_k<true> : top_k<false>;
  select<<<kRows, kKeys>>>(scores, chosen);
  CHECK(cudaGetLastError());
  std::vector<int> result(kRows * kTop);
  CHECK(cudaMemcpy(result.data(), chosen, result.size() * sizeof(int), cudaMemcpyDeviceToHost));
}
