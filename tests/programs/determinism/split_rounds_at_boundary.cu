// A model's layers are split over all the devices. Activations cross from one device to the next as
// halves, so the result depends on how many there are. The fix sends the floats.
#include <cuda_fp16.h>

#include <utility>

#include "arrays.h"

constexpr int kLayers = 6, kWidth = 64;

__global__ void layer(const float* weights, const float* x, float* y) {
  float sum = x[threadIdx.x];
  for (int k = 0; k < kWidth; ++k) sum += weights[k * kWidth + threadIdx.x] * x[k];
  y[threadIdx.x] = sum;
}

template <typename From, typename To>
__global__ void convert(const From* in, To* out) {
  out[threadIdx.x] = static_cast<To>(in[threadIdx.x]);
}

// Both return an array on the device after `from`, and leave that device current.
template <typename T>
T* Send(const T* x, int from) {
  T* copy;
  CHECK(cudaSetDevice(from + 1));
  CHECK(cudaMalloc(&copy, kWidth * sizeof(T)));
  CHECK(cudaMemcpyPeer(copy, from + 1, x, from, kWidth * sizeof(T)));
  return copy;
}

float* SendAsHalves(const float* x, int from) {
  __half* packed = Zeros<__half>(kWidth);
  convert<<<1, kWidth>>>(x, packed);
  const __half* arrived = Send(packed, from);
  float* unpacked = Zeros<float>(kWidth);
  convert<<<1, kWidth>>>(arrived, unpacked);
  return unpacked;
}

int main(int argc, char** argv) {
  int devices;
  CHECK(cudaGetDeviceCount(&devices));
  float *x = Upload(Random<float>(kWidth, 99, -999, 999, 777)), *y;
  for (int d = 0; d < devices; ++d) {
    if (d > 0) x = IsOk(argc, argv) ? Send(x, d - 1) : SendAsHalves(x, d - 1);
    CHECK(cudaMalloc(&y, kWidth * sizeof(float)));
    for (int l = d * kLayers / devices; l < (d + 1) * kLayers / devices; ++l) {
      layer<<<1, kWidth>>>(Upload(Random<float>(kWidth * kWidth, l, -99, 99, 777)), x, y);
      std::swap(x, y);
    }
  }
  std::printf("%a\n", Download(x, kWidth)[0]);
}
