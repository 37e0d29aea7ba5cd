// A 2D copy fills the halo column of a matrix while a kernel writes its interior, one too wide.
// bad: error write-write
#include "kernels.h"

__global__ void write_rows(float* matrix, int pitch, int width) {
  for (int x = threadIdx.x; x < width; x += blockDim.x) matrix[blockIdx.x * pitch + x] = x;
}

int main(int argc, char** argv) {
  const int side = 64;
  float *matrix = NewArray(), *neighbour = NewArray();
  const size_t pitch = side * sizeof(float);

  write_rows<<<side, 32, 0, NewStream()>>>(matrix, side, IsMended(argc, argv) ? side - 1 : side);
  CHECK(cudaMemcpy2DAsync(matrix + side - 1, pitch, neighbour, pitch, sizeof(float), side,
                          cudaMemcpyDeviceToDevice, NewStream()));
  CHECK(cudaDeviceSynchronize());
}
