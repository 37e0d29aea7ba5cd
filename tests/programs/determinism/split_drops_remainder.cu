// Each device takes an equal share of a model's seven layers, rounded down, so with two or three
// devices the last layer never runs. The fix gives the remainder to the last device.
#include <utility>

#include "arrays.h"

constexpr int kLayers = 7, kWidth = 64;

__global__ void layer(const float* weights, const float* x, float* y) {
  float sum = x[threadIdx.x];
  for (int k = 0; k < kWidth; ++k) sum += weights[k * kWidth + threadIdx.x] * x[k];
  y[threadIdx.x] = sum;
}

int main(int argc, char** argv) {
  int devices;
  CHECK(cudaGetDeviceCount(&devices));
  const int share = kLayers / devices;
  const size_t bytes = kWidth * sizeof(float);
  float *x = Upload(Random<float>(kWidth, 99, -999, 999, 777)), *y;
  for (int d = 0; d < devices; ++d) {
    CHECK(cudaSetDevice(d));
    if (d > 0) {
      const float* previous = x;
      CHECK(cudaMalloc(&x, bytes));
      CHECK(cudaMemcpyPeer(x, d, previous, d - 1, bytes));
    }
    CHECK(cudaMalloc(&y, bytes));
    const int end = IsOk(argc, argv) && d == devices - 1 ? kLayers : (d + 1) * share;
    for (int l = d * share; l < end; ++l) {
      layer<<<1, kWidth>>>(Upload(Random<float>(kWidth * kWidth, l, -99, 99, 777)), x, y);
      std::swap(x, y);
    }
  }
  std::printf("%a\n", Download(x, kWidth)[0]);
}
