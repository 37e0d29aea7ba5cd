// One kernel stores a pointer, and another writes through it after its memory has been freed.
// bad: error use-after-free
#include "arrays.h"

__global__ void remember(float** table, float* row) { *table = row; }

__global__ void write_through(float** table) {
  (*table)[threadIdx.x] = 1;  // The site is this line, and not that of the launch.
}

int main(int argc, char** argv) {
  float** table = Zeros<float*>(1);
  float* row = NewArray();
  remember<<<1, 1>>>(table, row);
  if (!IsMended(argc, argv)) CHECK(cudaFree(row));
  write_through<<<1, 32>>>(table);
  CHECK(cudaDeviceSynchronize());
}
