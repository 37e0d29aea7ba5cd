// Usage: timing launches|assumptions
// Measures the driver itself: how long a launch takes, or which calls wait for earlier work.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <string_view>
#include <vector>

#include "tests/programs/check.h"

namespace {

constexpr size_t kBytes = 4096;

__global__ void Touch(int* value) { *value = 1; }

__global__ void Spin(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
}

cudaStream_t NewStream(unsigned flags) {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

// Prints the fastest of several rounds, in nanoseconds for each launch.
void TimeLaunches() {
  constexpr int kRounds = 5, kLaunches = 10000;
  int* value;
  CHECK(cudaMalloc(&value, sizeof(int)));
  const cudaStream_t stream = NewStream(cudaStreamNonBlocking);
  auto best = std::chrono::steady_clock::duration::max();
  for (int round = 0; round < kRounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kLaunches; ++i) Touch<<<1, 1, 0, stream>>>(value);
    CHECK(cudaStreamSynchronize(stream));
    best = std::min(best, std::chrono::steady_clock::now() - start);
  }
  std::printf("%lld\n", static_cast<long long>(std::chrono::nanoseconds(best).count() / kLaunches));
}

// Prints whether a slow kernel on `busy` has ended by the time that `call` returns.
void Try(const char* rule, const char* what, cudaStream_t busy, const std::function<void()>& call) {
  Spin<<<1, 1, 0, busy>>>(300'000'000);
  CHECK(cudaGetLastError());
  call();
  std::printf("%s\t%s\t%s\n", rule, cudaStreamQuery(busy) == cudaSuccess ? "waits" : "returns",
              what);
  CHECK(cudaDeviceSynchronize());
}

void TryAssumptions() {
  const cudaStream_t blocking = NewStream(cudaStreamDefault);
  const cudaStream_t apart = NewStream(cudaStreamNonBlocking);
  std::vector<char> pageable(kBytes), other(kBytes);
  char *x, *y, *spare, *pinned, *managed;
  CHECK(cudaMalloc(&x, kBytes));
  CHECK(cudaMalloc(&y, kBytes));
  CHECK(cudaMallocManaged(&managed, kBytes));
  Spin<<<1, 1>>>(0);  // Loading a kernel can wait, which would confuse the first trial.
  CHECK(cudaDeviceSynchronize());

  Try("control", "nothing", blocking, [] {});
  Try("S9", "synchronizing an idle legacy stream, for a blocking stream", blocking,
      [] { CHECK(cudaStreamSynchronize(cudaStreamLegacy)); });
  Try("M1", "cudaMalloc", apart, [&] { CHECK(cudaMalloc(&spare, kBytes)); });
  Try("M2", "cudaFree", apart, [&] { CHECK(cudaFree(spare)); });
  Try("M1", "cudaMallocHost", apart, [&] { CHECK(cudaMallocHost(&pinned, kBytes)); });
  Try("M4", "cudaFreeHost", apart, [&] { CHECK(cudaFreeHost(pinned)); });
  Try("C4", "cudaMemcpy within the device", blocking,
      [&] { CHECK(cudaMemcpy(y, x, kBytes, cudaMemcpyDeviceToDevice)); });
  Try("C5", "cudaMemcpyAsync within the host", apart, [&] {
    CHECK(cudaMemcpyAsync(other.data(), pageable.data(), kBytes, cudaMemcpyHostToHost, apart));
  });
  Try("C6", "cudaMemcpyAsync to pageable memory", apart,
      [&] { CHECK(cudaMemcpyAsync(pageable.data(), x, kBytes, cudaMemcpyDeviceToHost, apart)); });
  Try("C6-upload", "cudaMemcpyAsync from pageable memory", apart,
      [&] { CHECK(cudaMemcpyAsync(x, pageable.data(), kBytes, cudaMemcpyHostToDevice, apart)); });
  Try("C9", "cudaMemset of managed memory", blocking,
      [&] { CHECK(cudaMemset(managed, 0, kBytes)); });
  Try("C9", "cudaMemcpy from the device to managed memory", blocking,
      [&] { CHECK(cudaMemcpy(managed, x, kBytes, cudaMemcpyDefault)); });

  int devices = 0;
  CHECK(cudaGetDeviceCount(&devices));
  if (devices < 2) return;
  CHECK(cudaSetDevice(1));
  CHECK(cudaMalloc(&spare, kBytes));
  CHECK(cudaSetDevice(0));
  Try("C12", "the legacy stream after cudaMemcpyPeer, for a non-blocking stream", apart, [&] {
    CHECK(cudaMemcpyPeer(spare, 1, x, 0, kBytes));
    CHECK(cudaStreamSynchronize(cudaStreamLegacy));
  });
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view what = argc == 2 ? argv[1] : "";
  if (what == "launches") TimeLaunches();
  if (what == "assumptions") TryAssumptions();
  return what == "launches" || what == "assumptions" ? 0 : 2;
}
