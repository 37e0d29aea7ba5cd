// Times the interpreter, with its recording, against PoCL on four kernels, and checks that the two
// agree. Its argument is the PTX of kernels.cu.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <sstream>

#include "tests/execute/test_device.h"

namespace racecheck::execute {
namespace {

constexpr size_t kElements = 4 << 20;
constexpr int kRuns = 7;

// They sum through local memory, since OpenCL has no shuffles.
constexpr char kTwins[] = R"(
kernel void saxpy(global const float* x, global const float* y, global float* out, int n) {
  const int i = get_global_id(0);
  if (i < n) out[i] = 2.0f * x[i] + y[i];
}
void SumOfGroup(float value, local float* sums, int size, global float* out) {
  const int i = get_local_id(0);
  sums[i] = value;
  for (int half_size = size / 2; half_size > 0; half_size /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (i < half_size) sums[i] += sums[i + half_size];
  }
  if (i == 0) out[get_group_id(0)] = sums[0];
}
kernel void reduction(global const float* x, global const float* y, global float* out, int n) {
  local float sums[256];
  float sum = 0;
  for (int i = get_global_id(0); i < n; i += get_global_size(0)) sum += x[i];
  SumOfGroup(sum, sums, 256, out);
}
kernel void gemm(global const float* a, global const float* b, global float* out, int n) {
  local float a_tile[16][16], b_tile[16][16];
  const int x = get_local_id(0), y = get_local_id(1);
  const int row = get_global_id(1), column = get_global_id(0);
  float sum = 0;
  for (int first = 0; first < n; first += 16) {
    a_tile[y][x] = a[row * n + first + x];
    b_tile[y][x] = b[(first + y) * n + column];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < 16; ++k) sum += a_tile[y][k] * b_tile[k][x];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  out[row * n + column] = sum;
}
kernel void int8_dot(global const char4* weights, global const char4* x, global float* out, int n) {
  local float sums[32];
  int sum = 0;
  for (int i = get_local_id(0); i < n; i += 32) {
    const int4 products = convert_int4(weights[get_group_id(0) * n + i]) * convert_int4(x[i]);
    sum += products.x + products.y + products.z + products.w;
  }
  SumOfGroup(sum, sums, 32, out);
})";

struct Workload {
  const char* kernel;
  std::array<uint32_t, 3> grid;
  std::array<uint32_t, 3> block;
  int n;
};

constexpr Workload kWorkloads[] = {
    {"saxpy", {kElements / 256, 1, 1}, {256, 1, 1}, kElements},
    {"reduction", {kElements / 1024, 1, 1}, {256, 1, 1}, kElements},
    {"gemm", {24, 24, 1}, {16, 16, 1}, 384},
    {"int8_dot", {4096, 1, 1}, {32, 1, 1}, 1024},
};

void Require(bool holds, const char* otherwise) {
  if (holds) return;
  std::fprintf(stderr, "execute_bench: %s\n", otherwise);
  std::exit(1);
}

double BestMilliseconds(const std::function<void()>& run) {
  std::chrono::duration<double, std::milli> best = std::chrono::hours(1);
  for (int i = 0; i < kRuns; ++i) {
    const auto start = std::chrono::steady_clock::now();
    run();
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

class Pocl {
 public:
  Pocl() {
    setenv("POCL_MAX_PTHREAD_COUNT", "1", 1);
    cl_platform_id platform = nullptr;
    cl_device_id device = nullptr;
    Require(clGetPlatformIDs(1, &platform, nullptr) == CL_SUCCESS &&
                clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, nullptr) == CL_SUCCESS,
            "PoCL is not installed; run tools/setup bench");
    context_ = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
    queue_ = clCreateCommandQueue(context_, device, 0, nullptr);
    const char* source = kTwins;
    program_ = clCreateProgramWithSource(context_, 1, &source, nullptr, nullptr);
    Require(clBuildProgram(program_, 0, nullptr, "", nullptr, nullptr) == CL_SUCCESS,
            "PoCL could not compile");
  }

  // It works in the arrays themselves.
  double Time(const Workload& work, std::array<std::span<float>, 3> arrays) {
    cl_kernel kernel = clCreateKernel(program_, work.kernel, nullptr);
    for (cl_uint i = 0; i < arrays.size(); ++i) {
      cl_mem buffer = clCreateBuffer(context_, CL_MEM_USE_HOST_PTR, arrays[i].size_bytes(),
                                     arrays[i].data(), nullptr);
      clSetKernelArg(kernel, i, sizeof(cl_mem), static_cast<void*>(&buffer));
    }
    clSetKernelArg(kernel, arrays.size(), sizeof work.n, &work.n);
    const size_t group[] = {work.block[0], work.block[1]};
    const size_t all[] = {work.grid[0] * group[0], work.grid[1] * group[1]};
    return BestMilliseconds([&] {
      clEnqueueNDRangeKernel(queue_, kernel, 2, nullptr, all, group, 0, nullptr, nullptr);
      clFinish(queue_);
    });
  }

 private:
  cl_context context_;
  cl_command_queue queue_;
  cl_program program_;
};

void Measure(const std::string& ptx) {
  Pocl pocl;
  TestDevice device;
  const std::span<float> x = device.Allocate<float>(kElements);
  const std::span<float> y = device.Allocate<float>(kElements);
  for (size_t i = 0; i < kElements; ++i) {
    x[i] = static_cast<float>(i % 7);
    y[i] = static_cast<float>(i % 5);
  }
  std::printf("%-10s %8s %9s %7s %10s\n", "Kernel", "PoCL ms", "Ours ms", "Ratio", "Two cores");
  double product = 1;
  for (const Workload& work : kWorkloads) {
    const std::span<float> theirs = device.Allocate<float>(kElements);
    const std::span<float> ours = device.Allocate<float>(kElements);
    const auto program = device.Decode(ptx, work.kernel);
    const auto time = [&](uint32_t host_threads) {
      const LaunchConfig config = {.grid = work.grid,
                                   .block = work.block,
                                   .arguments = Arguments(x, y, ours, work.n),
                                   .host_threads = host_threads};
      return BestMilliseconds([&] { device.Run(program, config); });
    };
    const double baseline = pocl.Time(work, {x, y, theirs});
    const double alone = time(1);
    std::printf("%-10s %8.1f %9.1f %6.2fx %9.2fx\n", work.kernel, baseline, alone, alone / baseline,
                alone / time(2));
    Require(std::ranges::equal(ours, theirs), "the results differ");
    product *= alone / baseline;
  }
  std::printf("The geometric mean of the ratios is %.2f.\n",
              std::pow(product, 1.0 / std::size(kWorkloads)));
}

}  // namespace
}  // namespace racecheck::execute

int main(int argc, char** argv) {
  std::ostringstream ptx;
  if (argc == 2) ptx << std::ifstream(argv[1]).rdbuf();
  racecheck::execute::Require(!ptx.view().empty(), "it needs the path of kernels.ptx");
  racecheck::execute::Measure(ptx.str());
}
