// A kernel writes the tables of pointers for two batched GEMMs, which run on two streams. Each has
// two outputs, and the second starts one matrix too early.
// bad: error write-write
// prints: PASS
// nvcc: -lcublas
#include <cublas_v2.h>

#include "arrays.h"

constexpr int kOrder = 8, kSize = kOrder * kOrder;

__global__ void point(float** table, float* in, float* out, int second) {
  const int i = threadIdx.x;
  table[i] = in + i * kSize;
  table[4 + i] = out + (i / 2 * second + i % 2) * kSize;
}

int main(int argc, char** argv) {
  const float alpha = 1, beta = 0;
  const std::vector<float> x = Random<float>(4 * kSize, 1, -8, 8);
  float *in = Upload(x), *out = Zeros<float>(x.size()), **table = Zeros<float*>(8);
  point<<<1, 4>>>(table, in, out, IsMended(argc, argv) ? 2 : 1);
  CHECK(cudaDeviceSynchronize());
  for (float** part : {table, table + 2}) {
    cublasHandle_t handle;
    CHECK(cublasCreate(&handle));
    CHECK(cublasSetStream(handle, NewStream()));
    CHECK(cublasSgemmBatched(handle, CUBLAS_OP_T, CUBLAS_OP_N, kOrder, kOrder, kOrder, &alpha, part,
                             kOrder, part, kOrder, &beta, part + 4, kOrder, 2));
  }
  std::vector<float> expected(x.size());
  for (int i = 0; i < 4 * kSize; ++i) {
    const float* matrix = &x[i / kSize * kSize];
    const int row = i % kOrder, column = i % kSize / kOrder;
    for (int k = 0; k < kOrder; ++k)
      expected[i] += matrix[row * kOrder + k] * matrix[column * kOrder + k];
  }
  return Verdict(Download(out, x.size()) == expected);
}
