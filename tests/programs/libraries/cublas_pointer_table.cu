// Two batched GEMMs take their outputs from one table of pointers, and their parts of it overlap.
// bad: error write-write
// nvcc: -lcublas
#include <cublas_v2.h>

#include "kernels.h"

int main(int argc, char** argv) {
  const int n = 64, batch = 2;
  const float alpha = 1.0f, beta = 0.0f;
  float* input = NewArray();
  float* pointers[] = {input, input, NewArray(), NewArray(), NewArray(), NewArray()};
  float** table;
  CHECK(cudaMalloc(&table, sizeof pointers));
  CHECK(cudaMemcpy(table, pointers, sizeof pointers, cudaMemcpyHostToDevice));
  CHECK(cudaDeviceSynchronize());

  for (float** outputs : {table + 2, table + (IsMended(argc, argv) ? 4 : 3)}) {
    cublasHandle_t handle;
    CHECK(cublasCreate(&handle));
    CHECK(cublasSetStream(handle, NewStream()));
    CHECK(cublasSgemmBatched(handle, CUBLAS_OP_N, CUBLAS_OP_T, n, n, n, &alpha, table, n, table, n,
                             &beta, outputs, n, batch));
  }
  CHECK(cudaDeviceSynchronize());
}
