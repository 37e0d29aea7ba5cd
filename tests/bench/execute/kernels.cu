// The kernels of execute_bench.cc, which has their twins in OpenCL.
extern "C" {

__global__ void saxpy(const float* x, const float* y, float* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = 2.0f * x[i] + y[i];
}

__device__ float SumOfWarp(float value) {
  for (int offset = 16; offset > 0; offset /= 2) value += __shfl_xor_sync(~0U, value, offset);
  return value;
}

// A block of 256 threads sums 1,024 values.
__global__ void reduction(const float* x, const float*, float* out, int n) {
  __shared__ float sums[8];
  float sum = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    sum += x[i];
  sum = SumOfWarp(sum);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  sum = SumOfWarp(threadIdx.x < 8 ? sums[threadIdx.x] : 0);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

__global__ void gemm(const float* a, const float* b, float* out, int n) {
  __shared__ float a_tile[16][16], b_tile[16][16];
  const int x = threadIdx.x, y = threadIdx.y;
  const int row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
  float sum = 0;
  for (int first = 0; first < n; first += 16) {
    a_tile[y][x] = a[row * n + first + x];
    b_tile[y][x] = b[(first + y) * n + column];
    __syncthreads();
    for (int k = 0; k < 16; ++k) sum += a_tile[y][k] * b_tile[k][x];
    __syncthreads();
  }
  out[row * n + column] = sum;
}

// A warp multiplies one row of `n` words, each of four bytes, by a vector.
__global__ void int8_dot(const int* weights, const int* x, float* out, int n) {
  int sum = 0;
  for (int i = threadIdx.x; i < n; i += 32) sum = __dp4a(weights[blockIdx.x * n + i], x[i], sum);
  const float total = SumOfWarp(static_cast<float>(sum));
  if (threadIdx.x == 0) out[blockIdx.x] = total;
}
}
