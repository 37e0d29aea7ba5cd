// Parameters of every shape, for nvcc and for clang's HIP. It needs no header.
#ifdef __HIP__
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __constant__ __attribute__((constant))
#endif

struct Pair {
  char tag;
  double* values;
};

struct Large {
  int words[1500];  // Above 4 KiB, a cubin describes parameters with another record.
};

__device__ float table[3][5];
__constant__ short factors[7] = {-2, 7};
__device__ float gain = 1.5;

extern "C" __global__ void nothing() {}

extern "C" __global__ void mixed(char a, const float* __restrict__ in, short b, Pair pair, int n,
                                 float* out) {
  out[n] = in[a] * factors[b] + gain * table[1][n] + pair.values[pair.tag];
}

extern "C" __global__ void large(int* out, Large large) { *out = large.words[1499]; }
