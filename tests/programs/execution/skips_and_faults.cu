// Launches that a virtual device skips or cannot finish, for execution_test.py. The argument picks
// one. With any other there is no bug.
// prints: PASS
#include <cassert>
#include <string>

#include "arrays.h"

// Each block takes a few thousand steps.
__global__ void churn(const int* in, int* out) {
  int value = *in;
  for (int i = 0; i < 1000; ++i) value = value * value + i;
  if (threadIdx.x == 0) out[blockIdx.x % 32] = value;
}

__global__ void gather(const int* indices, const int* in, int* out) {
  out[threadIdx.x] = in[indices[threadIdx.x] & 31];
}

__global__ void exotic(int* out) { asm("mov.u32 %0, %%pm0;" : "=r"(*out)); }
__global__ void insist(const int* in) { assert(in[threadIdx.x] != 0); }
__global__ void await(const volatile int* flag) {
  while (*flag == 0) continue;
}
__global__ void await_a_while(volatile int* flag) {
  for (int tries = 0; tries < 1 << 30 && *flag == 0; ++tries) continue;
}

__global__ void await_all(const volatile int* flags, int count) {
  for (int missing = 1; missing != 0;) {
    missing = 0;
#pragma unroll 1
    for (int i = 0; i < count; ++i) missing += flags[i] == 0;
  }
}
// Its flag is never set, and each thread ends by itself.
__global__ void work_until_cancelled(const volatile int* cancelled) {
  for (int pass = 0; pass < 600 && *cancelled == 0; ++pass) continue;
}
__global__ void poke(int* base, const int* index) { base[*index] = 1; }
__global__ void overrun_shared(const int* index, int* out) {
  __shared__ int slots[32];
  slots[threadIdx.x + *index] = 1;
  __syncthreads();
  *out = slots[0];
}

int main(int argc, char** argv) {
  const std::string what = argc > 1 ? argv[1] : "";
  int *in = Upload(std::vector<int>(32, 1)), *out = Zeros<int>(32), *other = Zeros<int>(32);
  int on_host = 0;
  if (what.rfind("costly", 0) == 0) churn<<<1 << 20, 32>>>(in, out);
  if (what == "costly-overwritten") CHECK(cudaMemset(out, 0, 32 * sizeof(int)));
  if (what == "costly-recomputed") gather<<<1, 32>>>(in, in, out);
  if (what == "costly-copied") CHECK(cudaMemcpy(in, out, sizeof(int), cudaMemcpyDeviceToDevice));
  if (what == "exotic") exotic<<<1, 1>>>(out);
  if (what == "assert") insist<<<1, 32>>>(out);
  if (what == "hang") await<<<1, 1>>>(out);
  if (what == "hang-on-several") await_all<<<1, 1>>>(out, 4);
  if (what == "patient") await_a_while<<<1, 1>>>(out);
  if (what == "cancellable") work_until_cancelled<<<4096, 1>>>(out);
  if (what == "exotic-exported") {
    cudaIpcMemHandle_t handle;
    exotic<<<1, 1>>>(out);
    CHECK(cudaIpcGetMemHandle(&handle, out));
    return EXIT_SUCCESS;
  }
  if (what == "exotic-managed") {
    volatile int* managed;
    CHECK(cudaMallocManaged((void**)&managed, 2 * sizeof(int)));
    exotic<<<1, 1>>>(const_cast<int*>(managed + 1));
    CHECK(cudaDeviceSynchronize());
    managed[0] = 1;
    return managed[1];
  }
  if (what == "pageable") poke<<<1, 1>>>(&on_host, out);
  if (what == "underrun") poke<<<1, 1>>>(other - 1, out);
  if (what == "shared") overrun_shared<<<1, 32>>>(in, out);
  std::printf("waiting gave %s\n", cudaGetErrorName(cudaDeviceSynchronize()));
  if (what == "assert") return EXIT_SUCCESS;
  gather<<<1, 32>>>(what == "costly-unread" || what == "costly-copied" ? in : out, in, other);
  return Verdict(Download(other, 32) == std::vector<int>(32, 1) && on_host == 0);
}
