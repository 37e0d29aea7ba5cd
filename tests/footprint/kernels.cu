// Kernels for kernels_test.cc, which launches each and says how well it must be understood.
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>

#include <cassert>
#include <cstdint>
#include <cstdio>

#define KERNEL extern "C" __global__ void

__device__ int Id() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ int Threads() { return gridDim.x * blockDim.x; }
__device__ unsigned Shared(const void* p) { return __cvta_generic_to_shared(p); }

// The kernels of tests/programs.

KERNEL fill(float* out, int n) {
  if (Id() < n) out[Id()] = 1;
}

KERNEL saxpy(const float* x, float* y, int n) {
  if (Id() < n) y[Id()] += 2 * x[Id()];
}

KERNEL ramp(float* out, size_t n) {
  const size_t stride = size_t{gridDim.x} * blockDim.x;
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += stride) out[i] = 0.5f * i;
}

KERNEL paint(float* tile, size_t pitch, int width, int height) {
  const int y = blockIdx.y * blockDim.y + threadIdx.y;
  if (Id() >= width || y >= height) return;
  reinterpret_cast<float*>(reinterpret_cast<char*>(tile) + y * pitch)[Id()] = 1;
}

KERNEL gather(const float* table, const int* indices, float* out, int n) {
  if (Id() < n) out[Id()] = table[indices[Id()]];
}

KERNEL scatter(float* out, const int* indices, int n) {
  if (Id() < n) out[indices[Id()]] = 1;
}

struct Params {
  const float* in;
  float* out;
  int n;
  float gain;
};

KERNEL amplify(Params p) {
  if (Id() < p.n) p.out[Id()] = p.gain * p.in[Id()];
}

KERNEL accumulate(const float* values, float* total, int n) {
  if (Id() < n) atomicAdd(total, values[Id()]);
}

KERNEL consume(const float* x, const float* weights, float* y) {
  const float weight = weights[Id()];
  cudaGridDependencySynchronize();
  y[Id()] = weight * x[Id()];
}

// Loops and guards.

KERNEL grid_stride(const float* in, float* out, int n) {
  for (int i = Id(); i < n; i += Threads()) out[i] = in[i];
}

KERNEL chunks(float* out, int n, int each) {
  for (int i = Id() * each; i < min(n, (Id() + 1) * each); ++i) out[i] = 1;
}

KERNEL backwards(const float* in, float* out, int n) {
  for (int i = n - 1 - Id(); i >= 0; i -= Threads()) out[n - 1 - i] = in[i];
}

KERNEL walk_pointer(const float* begin, const float* end, float* out) {
  float sum = 0;
  for (const float* p = begin + threadIdx.x; p < end; p += blockDim.x) sum += *p;
  out[threadIdx.x] = sum;
}

KERNEL stencil(const float* in, float* out, int n) {
  const int i = Id();
  if (i > 0 && i < n - 1) out[i] = in[i - 1] + in[i + 1];
}

KERNEL clamped(const float* in, float* out, int n) { out[Id()] = in[max(0, min(Id() - 3, n - 1))]; }

KERNEL matmul(const float* a, const float* b, float* c, int m, int n, int k, int ld) {
  const int row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row >= m || Id() >= n) return;
  float sum = 0;
  for (int i = 0; i < k; ++i) sum += a[row * ld + i] * b[i * ld + Id()];
  c[row * ld + Id()] = sum;
}

KERNEL tiled_matmul(const float* a, const float* b, float* c, int m, int n, int k) {
  __shared__ float left[8][8], right[8][8];
  const int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 8 + y, column = blockIdx.x * 8 + x;
  float sum = 0;
  for (int t = 0; t < k; t += 8) {
    left[y][x] = row < m && t + x < k ? a[row * k + t + x] : 0;
    right[y][x] = column < n && t + y < k ? b[(t + y) * n + column] : 0;
    __syncthreads();
    for (int i = 0; i < 8; ++i) sum += left[y][i] * right[i][x];
    __syncthreads();
  }
  if (row < m && column < n) c[row * n + column] = sum;
}

KERNEL row_norm(const float* in, float* out, float* sums, int columns, int64_t stride) {
  const int row = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
  float sum = 0;
  for (int i = lane; i < columns; i += 32) sum += in[row * stride + i];
  for (int offset = 16; offset > 0; offset /= 2) sum += __shfl_xor_sync(~0U, sum, offset);
  for (int i = lane; i < columns; i += 32) out[row * stride + i] = in[row * stride + i] / sum;
  if (lane == 0) sums[row] = sum;
}

KERNEL tree_sum(float* data) {
  for (unsigned half = blockDim.x / 2; half > 0; half >>= 1) {
    if (threadIdx.x < half) data[Id()] += data[Id() + half];
    __syncthreads();
  }
}

KERNEL causal(float* scores, int n) {
  for (int column = 0; column <= Id() && Id() < n; ++column) scores[Id() * n + column] = 0;
}

KERNEL optional_bias(const float* in, const float* bias, const int* ids, float* out, int mode) {
  const int row = ids ? ids[blockIdx.x] : blockIdx.x;
  float value = in[row * blockDim.x + threadIdx.x];
  if (bias) value += bias[threadIdx.x];
  switch (mode) {
    case 0:
      out[Id()] = value;
      break;
    case 1:
      out[2 * Id()] = value + 1;
      break;
    case 2:
      out[Id() + 1000] = value * 3;
      break;
    case 3:
      out[-Id()] = value - 5;
      break;
    case 4:
      atomicAdd(out, value);
      break;
  }
}

// Division.

KERNEL transpose(const float* in, float* out, int rows, int columns) {
  if (Id() < rows * columns) out[Id() % columns * rows + Id() / columns] = in[Id()];
}

KERNEL strided_copy(const float* in, float* out, int64_t n, int64_t width, int64_t height,
                    int64_t pitch, int64_t plane) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= n) return;
  const int64_t z = i / (width * height), y = (i - z * width * height) / width;
  out[i] = in[z * plane + y * pitch + (i - z * width * height - y * width)];
}

KERNEL by_constant(float* out, int n) {
  if (Id() < n) out[Id() / 7 * 16 + Id() % 7] = 1;
}

KERNEL by_multiplier(float* out, unsigned n, unsigned divisor, unsigned multiplier,
                     unsigned shift) {
  const unsigned i = Id(), row = (__umulhi(i, multiplier) + i) >> shift;
  if (i < n) out[row * 64 + (i - row * divisor)] = 1;
}

KERNEL broadcast(const float* row, float* out, int width, int n) {
  if (Id() < n) out[Id()] = row[Id() % width];
}

KERNEL ring(float* out, unsigned start, unsigned size) { out[(start + Id()) % size] = 1; }
KERNEL swizzle(float* out) { out[Id() ^ ((Id() >> 3) & 7)] = 1; }
KERNEL wraps(char* out, unsigned start) { out[start + static_cast<unsigned>(Id())] = 1; }
KERNEL narrows(char* out, int step) { out[static_cast<signed char>(Id() * step)] = 1; }
KERNEL below_zero(float* out, int shift) { out[(Id() - shift) / 4 * 8 + (Id() - shift) % 4] = 1; }
KERNEL resample(const float* in, float* out, float scale) { out[Id()] = in[int(Id() * scale)]; }

// Kinds of access.

KERNEL vectors(const float4* in, __half2* out, int n) {
  if (Id() >= n) return;
  const float4 v = __ldg(in + Id());
  out[Id()] = __floats2half2_rn(v.x + v.y, v.z + v.w);
}

struct Quantized {
  __half scale;
  uint8_t values[16];
};

KERNEL dequantize(const Quantized* in, float* out) {
  const Quantized& block = in[Id() / 16];
  const int packed = block.values[Id() % 16];
  out[Id() / 16 * 32 + Id() % 16] = __half2float(block.scale) * (packed & 15);
  out[Id() / 16 * 32 + Id() % 16 + 16] = __half2float(block.scale) * (packed >> 4);
}

KERNEL async_copy(const float4* in, float4* out, int tiles) {
  __shared__ float4 stage[64];
  for (int t = 0; t < tiles; ++t) {
    __pipeline_memcpy_async(stage + threadIdx.x, in + t * Threads() + Id(), sizeof(float4));
    __pipeline_commit();
    __pipeline_wait_prior(0);
    out[t * Threads() + Id()] = stage[threadIdx.x];
  }
}

KERNEL async_copy_padded(const float4* in, int n) {
  __shared__ float4 stage[64];
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(Shared(stage + threadIdx.x)),
               "l"(in + Id()), "r"(Id() < n ? 16 : 0));
}

KERNEL bulk_copy(const char* in, char* out, int bytes) {
  __shared__ alignas(16) char stage[256];
  __shared__ uint64_t barrier;
  if (threadIdx.x != 0) return;
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(Shared(stage)),
      "l"(in + blockIdx.x * 256), "r"(bytes), "r"(Shared(&barrier)));
  asm volatile(
      "cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(out + blockIdx.x * 512),
      "r"(Shared(stage)), "r"(bytes));
}

struct alignas(64) TensorMap {
  uint64_t words[16];
};

KERNEL tensor_store(const __grid_constant__ TensorMap map) {
  __shared__ alignas(128) float tile[8][8];
  if (threadIdx.x != 0) return;
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map),
      "r"(blockIdx.x * 8), "r"(blockIdx.y * 8), "r"(Shared(tile)));
}

KERNEL matrices(const __half* a, const __half* b, float* c, int k, int ld) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 32, 8, 16, __half, row_major> left;
  fragment<matrix_b, 32, 8, 16, __half, col_major> right;
  fragment<accumulator, 32, 8, 16, float> sum;
  fill_fragment(sum, 0);
  for (int i = 0; i < k; i += 16) {
    load_matrix_sync(left, a + i, ld);
    load_matrix_sync(right, b + blockIdx.x * 8 * ld + i, ld);
    mma_sync(sum, left, right, sum);
  }
  store_matrix_sync(c + blockIdx.x * 8, sum, ld, mem_row_major);
}

KERNEL add_apart(float* out) { atomicAdd(out + Id(), 1); }
KERNEL add_by_column(float* out) { atomicAdd(out + threadIdx.x, 1); }
KERNEL largest(int* out) { atomicMax(out, Id()); }
KERNEL ticket(unsigned* next, int* out) { out[atomicAdd(next, 1)] = 1; }

// Where pointers come from.

struct Sources {
  const float* each[4];
};

KERNEL pick_source(Sources sources, float* out) {
  out[Id()] = sources.each[blockIdx.x][threadIdx.x];
}

KERNEL spilled(float* a, float* b, float* c, int first) {
  float* volatile targets[3] = {a, b, c};
  for (int i = first; i < 3; ++i) targets[i][Id()] = 1;
}

KERNEL either(float* even, float* odd) { (blockIdx.x % 2 ? odd : even)[threadIdx.x] = 1; }

__device__ __noinline__ void Put(float* out, int i) { out[i] = 1; }
__device__ __noinline__ int Twice(int i) { return 2 * i; }

KERNEL calls(float* a, float* b) {
  __shared__ float scratch[64];
  Put(a, Id());
  Put(scratch, threadIdx.x);
  Put(b, Twice(Id()));
}

__device__ __noinline__ void Advance(float** cursor, int by) { *cursor += by; }

KERNEL changed_by_callee(float* out) {
  Advance(&out, 100);
  out[Id()] = 1;
}

__device__ __noinline__ int Descend(float* out, int depth) {
  out[depth * 100] = 1;
  return depth == 0 ? 0 : Descend(out, depth - 1) * 3 + Descend(out + 1, depth / 2);
}

KERNEL recursive(float* out, int depth) { out[-1] = Descend(out + Id(), depth); }

KERNEL through_shared(float* out) {
  __shared__ float* row;
  if (threadIdx.x == 0) row = out + blockIdx.x * 100;
  __syncthreads();
  row[threadIdx.x] = 1;
}

KERNEL through_shuffle(float* out) {
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  out[warp * 100 + threadIdx.x % 32] = 1;
}

KERNEL aligned_down(char* out) {
  reinterpret_cast<int*>(reinterpret_cast<uintptr_t>(out) & ~uintptr_t{15})[Id()] = 1;
}

KERNEL by_difference(float* a, float* b, const int* choice) { a[choice[0] >= 0 ? b - a : 0] = 1; }

__device__ float history[64];
__constant__ float factors[8];

KERNEL variables(int n) {
  if (Id() < n) history[Id()] = factors[Id() % 8];
}

KERNEL batched(float* const* table, int n) {
  if (threadIdx.x < n) table[blockIdx.x][threadIdx.x] = 1;
}

// What memory decides.

KERNEL masked(const int* mask, float* out) {
  if (mask[Id()] > 25) out[Id()] = 1;
}

KERNEL sparse_rows(const int* starts, const float* values, float* out) {
  float sum = 0;
  for (int i = starts[Id()]; i < starts[Id() + 1]; ++i) sum += values[i];
  out[Id()] = sum;
}

KERNEL search(const int* in, int* out, int n) {
  int i = 0;
  while (i < n && in[i] != Id()) ++i;
  out[i] = 1;
}

KERNEL look_up(const uint8_t* in, const float* table, float* out) { out[Id()] = table[in[Id()]]; }

KERNEL writes_own_index(int* indices, float* out) {
  indices[Id()] = 500 + Id();
  __syncthreads();
  out[indices[Id() ^ 1]] = 1;
}

KERNEL sometimes_waits(float* out) {
  if (threadIdx.x % 2 == 0) cudaGridDependencySynchronize();
  out[Id()] = 1;
}

KERNEL waits_in_loop(float* out, int n) {
  for (int i = 0; i < n; ++i) {
    out[i * Threads() + Id()] = 1;
    cudaGridDependencySynchronize();
  }
}

KERNEL polls(volatile int* flag, const float* in, float* out) {
  while (*flag == 0) {
  }
  out[Id()] = in[Id()];
}

KERNEL checked(float* out, int n) {
  assert(n > 0);
  if (n > 1000000) printf("%d\n", n);
  if (Id() < n) out[Id()] = 1;
}

KERNEL indirect(void (*function)(float*), float* out) { function(out); }

KERNEL surface(cudaSurfaceObject_t target) { surf1Dwrite(1.0f, target, 4 * Id()); }
