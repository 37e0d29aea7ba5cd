// A model whose layers are split over all the devices, with what real engines add to a split: an
// arena whose layout follows the device count, set-up of their own, pointer tables and staging.
// Only the token is read back. Each argument switches one thing on; verify_test.py lists them.
#include <cuda_fp16.h>

#include <algorithm>
#include <string>
#include <vector>

#include "arrays.h"

constexpr int kLayers = 6, kWidth = 256;
constexpr size_t kBytes = kWidth * sizeof(float);

__global__ void embed(const int* token, float* x) { x[threadIdx.x] = __sinf(*token + threadIdx.x); }

__global__ void number(int* scratch) { scratch[threadIdx.x] = threadIdx.x * blockDim.x; }

__global__ void list_operands(const float** table, const float* weights, const float* x) {
  table[0] = weights;
  table[1] = x;
}

__global__ void mix(const float* const* table, float* y) {
  const int i = threadIdx.x;
  y[i] = table[0][i] * table[1][i] + table[0][(i + 1) % kWidth] * table[1][(i + 7) % kWidth];
}

__global__ void add(float* x, const float* y, const float* bias) {
  x[threadIdx.x] += y[threadIdx.x] + bias[threadIdx.x];
}

__global__ void reverse(const float* in, float* out) {
  out[threadIdx.x] = in[kWidth - 1 - threadIdx.x];
}

template <typename From, typename To>
__global__ void convert(const From* in, To* out) {
  out[threadIdx.x] = static_cast<To>(in[threadIdx.x]);
}

__global__ void pick(const float* x, int* token, float margin) {
  *token = 0;
  for (int i = 1; i < kWidth; ++i) *token = x[i] > x[*token] + margin ? i : *token;
}

struct Stage {
  float *x, *y, *bias;
};

int main(int argc, char** argv) {
  const auto has = [&](const char* word) {
    return std::count(argv, argv + argc, std::string(word)) != 0;
  };
  int devices;
  CHECK(cudaGetDeviceCount(&devices));
  Stage last = {};
  for (int d = 0; d < devices; ++d) {
    CHECK(cudaSetDevice(d));
    float* arena = Upload(std::vector<float>(8 * kWidth, 0.5f));
    Stage own = {arena, arena + kWidth, arena + 2 * kWidth};
    if (devices > 1) own = {arena + 5 * kWidth, arena, arena + 3 * kWidth};
    CHECK(cudaMemset(own.bias, 0, has("short-fill") ? kBytes / devices : kBytes));
    CHECK(cudaMemset(Zeros<char>(64 * devices), 1, 64 * devices));
    number<<<1, 32 * devices>>>(Zeros<int>(32 * devices));

    if (d == 0) {
      embed<<<1, kWidth>>>(Upload(std::vector{has("other-prompt") ? 5 : 3}), own.x);
    } else if (has("through-host")) {
      CHECK(cudaSetDevice(d - 1));
      reverse<<<1, kWidth>>>(last.x, last.y);
      const std::vector<float> staged = Download(last.y, kWidth);
      CHECK(cudaSetDevice(d));
      reverse<<<1, kWidth>>>(Upload(staged), own.x);
    } else if (has("halves")) {
      CHECK(cudaMemcpyPeer(own.x, d, last.x, d - 1, kBytes));
      convert<<<1, kWidth>>>(own.x, reinterpret_cast<__half*>(own.y));
      convert<<<1, kWidth>>>(reinterpret_cast<__half*>(own.y), own.x);
    } else {
      CHECK(cudaMemcpyPeer(own.x, d, has("wrong-buffer") ? last.y : last.x, d - 1, kBytes));
    }

    const float** table = Zeros<const float*>(2);
    const int first = d * kLayers / devices + (d == 0 ? 0 : has("skip") - has("repeat"));
    for (int l = first; l < (d + 1) * kLayers / devices; ++l) {
      const int seed = has("wrong-weights") && d > 0 && l == first ? 0 : l;
      list_operands<<<1, 1>>>(table, Upload(Random<float>(kWidth, seed, -99, 99, 777)), own.x);
      mix<<<1, kWidth>>>(table, own.y);
      add<<<1, kWidth>>>(own.x, own.y, own.bias);
    }
    last = own;
  }
  if (has("in-place")) {
    float* result;
    CHECK(cudaMallocManaged(&result, kBytes));
    reverse<<<1, kWidth>>>(last.x, result);
    if (has("once-more") && devices > 1) add<<<1, kWidth>>>(result, last.y, last.bias);
    CHECK(cudaDeviceSynchronize());
    std::printf("%a\n", result[0]);
    return 0;
  }
  if (has("extra-result") && devices > 1) {
    reverse<<<1, kWidth>>>(last.x, last.y);
    Download(last.y, kWidth);
  }
  int* token = Zeros<int>(1);
  pick<<<1, 1>>>(last.x, token, has("one-token") ? 1e9f : 0);
  std::printf("token %d\n", Download(token, 1)[0]);
}
