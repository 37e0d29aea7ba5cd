// The slices of a split-K product add their sums to the output with float atomics, so the rounding
// follows the order of the blocks. The fix keeps each slice's sums and adds them in a fixed order.
#include "arrays.h"

constexpr int kN = 128, kSlices = 16, kDepth = 16, kK = kSlices * kDepth;

__device__ float slice_sum(const float* weights, const float* x) {
  float sum = 0;
  for (int k = blockIdx.x * kDepth; k < (blockIdx.x + 1) * kDepth; ++k) {
    sum += x[k] * weights[k * kN + threadIdx.x];
  }
  return sum;
}

__global__ void add_slices(const float* weights, const float* x, float* y) {
  atomicAdd(&y[threadIdx.x], slice_sum(weights, x));
}

__global__ void keep_slices(const float* weights, const float* x, float* partial) {
  partial[blockIdx.x * kN + threadIdx.x] = slice_sum(weights, x);
}

__global__ void fold(const float* partial, float* y) {
  for (int s = 0; s < kSlices; ++s) y[threadIdx.x] += partial[s * kN + threadIdx.x];
}

int main(int argc, char** argv) {
  const float* weights = Upload(Random<float>(kK * kN, 1, -9999, 9999, 777));
  const float* x = Upload(Random<float>(kK, 2, -9999, 9999, 777));
  float *y = Upload(Random<float>(kN, 3, -9999, 9999, 777)), *partial = Zeros<float>(kSlices * kN);
  if (IsOk(argc, argv)) {
    keep_slices<<<kSlices, kN>>>(weights, x, partial);
    fold<<<1, kN>>>(partial, y);
  } else {
    add_slices<<<kSlices, kN>>>(weights, x, y);
  }
  std::printf("%a\n", Download(y, kN)[0]);
}
