// Kernels to try `racecheck footprint` on. kernels.ptx is `nvcc -arch=sm_80 -ptx kernels.cu`.

__global__ void copy_tile(const float* in, float* out, int width, int pitch) {
  const int x = threadIdx.x, y = blockIdx.x;
  if (x < width) out[y * width + x] = in[y * pitch + x];
}

__global__ void scatter(float* out, const int* indices, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[indices[i]] = 1;
}
