// A kernel is compiled with NVRTC, and another stream clears its output without waiting.
// Using NVRTC hides no call, so the correct twin is clean.
// bad: error write-write
// nvcc: -lnvrtc
#include <nvrtc.h>

#include <vector>

#include "kernels.h"

std::vector<char> Compile(const char* text) {
  const char* options[] = {"--gpu-architecture=compute_90"};
  nvrtcProgram program;
  size_t size;
  CHECK(nvrtcCreateProgram(&program, text, "mark.cu", 0, nullptr, nullptr));
  CHECK(nvrtcCompileProgram(program, 1, options));
  CHECK(nvrtcGetPTXSize(program, &size));
  std::vector<char> ptx(size);
  CHECK(nvrtcGetPTX(program, ptx.data()));
  CHECK(nvrtcDestroyProgram(&program));
  return ptx;
}

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  const int n = 64;
  int* out;
  cudaStream_t a, b;
  CHECK(cudaMalloc(&out, n * sizeof(int)));
  CHECK(cudaStreamCreate(&a));
  CHECK(cudaStreamCreate(&b));

  const std::vector<char> ptx =
      Compile(R"(extern "C" __global__ void mark(int* out) { out[threadIdx.x] = 7; })");
  cudaLibrary_t library;
  cudaKernel_t mark;
  CHECK(cudaLibraryLoadData(&library, ptx.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  CHECK(cudaLibraryGetKernel(&mark, library, "mark"));

  void* arguments[] = {&out};
  CHECK(cudaLaunchKernel(static_cast<const void*>(mark), 1, n, arguments, 0, a));
  if (ok) CHECK(cudaStreamSynchronize(a));
  CHECK(cudaMemsetAsync(out, 0, n * sizeof(int), b));
  CHECK(cudaDeviceSynchronize());
}
