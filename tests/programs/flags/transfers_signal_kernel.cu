// A kernel waits for a flag that another stream sets with a copy, a memset or a stream's value, and
// the next kernel reads what that stream has computed. Each flag is set too early. The fix sets it
// after the work.
// bad: error read-write
// prints: PASS
#include <cuda.h>

#include "arrays.h"

constexpr int kThreads = 64;
constexpr int kWays = 3;

template <int kWay>
__global__ void produce(int* data) {
  data[threadIdx.x] = 1;
}

__global__ void await(volatile int* flag) {
  while (*flag == 0) __nanosleep(20);
}

__global__ void consume(const int* data, int* sums) { sums[threadIdx.x] += data[threadIdx.x]; }

template <int kWay>
void Round(bool is_ok, bool waits_first, const int* one, int* sums) {
  int *data = Zeros<int>(kThreads), *flag = Zeros<int>(1);
  cudaStream_t producer, consumer;
  CHECK(cudaStreamCreate(&producer));
  CHECK(cudaStreamCreate(&consumer));
  const auto receive = [&] {
    await<<<1, 1, 0, consumer>>>(flag);
    consume<<<1, kThreads, 0, consumer>>>(data, sums);
  };
  if (waits_first) receive();
  if (is_ok) produce<kWay><<<1, kThreads, 0, producer>>>(data);
  if (kWay == 0) CHECK(cudaMemcpyAsync(flag, one, sizeof(int), cudaMemcpyDefault, producer));
  if (kWay == 1) CHECK(cudaMemsetAsync(flag, 1, sizeof(int), producer));
  if (kWay == 2) CHECK(cuStreamWriteValue32(producer, CUdeviceptr(flag), 1, 0));
  if (!is_ok) produce<kWay><<<1, kThreads, 0, producer>>>(data);
  if (!waits_first) receive();
  CHECK(cudaDeviceSynchronize());
}

int main(int argc, char** argv) {
  int *one = Upload(std::vector{1}), *sums = Zeros<int>(kThreads);
  for (const bool waits_first : {true, false}) {
    Round<0>(IsOk(argc, argv), waits_first, one, sums);
    Round<1>(IsOk(argc, argv), waits_first, one, sums);
    Round<2>(IsOk(argc, argv), waits_first, one, sums);
  }
  return Verdict(Download(sums, kThreads).back() == 2 * kWays || !IsOk(argc, argv));
}
