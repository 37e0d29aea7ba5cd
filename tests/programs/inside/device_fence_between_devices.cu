// A kernel hands a vector to one on another device, with volatile flags and fences that cover only
// its own device. The fix fences the system.
// bad: error read-write
// prints: PASS
// devices: 2
#include "arrays.h"

constexpr int kThreads = 64;

__device__ void fence(bool is_wide) { is_wide ? __threadfence_system() : __threadfence(); }

__global__ void send(int* message, volatile int* flag, bool is_wide) {
  message[threadIdx.x] = threadIdx.x;
  fence(is_wide);
  __syncthreads();
  if (threadIdx.x == 0) *flag = 1;
}

__global__ void receive(const int* message, volatile int* flag, int* out, bool is_wide) {
  while (threadIdx.x == 0 && *flag == 0) {
  }
  __syncthreads();
  fence(is_wide);
  out[threadIdx.x] = message[threadIdx.x];
}

int main(int argc, char** argv) {
  int *message = Zeros<int>(kThreads), *flag = Zeros<int>(1), *out = Zeros<int>(kThreads);
  receive<<<1, kThreads>>>(message, flag, out, IsOk(argc, argv));
  CHECK(cudaSetDevice(1));
  CHECK(cudaDeviceEnablePeerAccess(0, 0));
  send<<<1, kThreads>>>(message, flag, IsOk(argc, argv));
  CHECK(cudaSetDevice(0));
  return Verdict(Download(out, kThreads).back() == kThreads - 1);
}
