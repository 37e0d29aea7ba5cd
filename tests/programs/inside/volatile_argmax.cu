// An argmax through volatile shared memory leaves out its barriers as if the whole block were one
// warp. The fix has them.
// bad: error read-write
// prints: PASS
#include "arrays.h"

constexpr int kThreads = 128;

__global__ void argmax(const float* scores, int* answer, bool waits) {
  __shared__ volatile float best[kThreads];
  __shared__ volatile int place[kThreads];
  const int t = threadIdx.x;
  best[t] = scores[t];
  place[t] = t;
  __syncthreads();
  for (int half = kThreads / 2; half > 0; half /= 2) {
    if (t < half) {
      const float other = best[t + half];
      if (other > best[t]) {
        best[t] = other;
        place[t] = place[t + half];
      }
    }
    if (waits) __syncthreads();
  }
  if (t == 0) *answer = place[0];
}

int main(int argc, char** argv) {
  std::vector<float> scores(kThreads);
  scores[100] = 1;
  int* answer = Zeros<int>(1);
  argmax<<<1, kThreads>>>(Upload(scores), answer, IsOk(argc, argv));
  return Verdict(Download(answer, 1)[0] == 100 || !IsOk(argc, argv));
}
