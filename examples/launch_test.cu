// Tests a function that launches kernels, with no GPU: it links racecheck's virtual CUDA runtime.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "racecheck/matchers.h"
#include "racecheck/virtual/run.h"

template <typename T>
__global__ void scale(const T* in, T* out, T factor, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = factor * in[i];
}

// The code under test: out = 6 * in, by way of a temporary.
cudaError_t ScaleTwice(const float* in, float* out, int n, cudaStream_t first,
                       cudaStream_t second) {
  float* temporary = nullptr;
  if (const cudaError_t error = cudaMallocAsync(&temporary, n * sizeof(float), first)) return error;
  const int blocks = (n + 255) / 256;
  scale<<<blocks, 256, 0, first>>>(in, temporary, 2.0F, n);
  scale<<<blocks, 256, 0, second>>>(temporary, out, 3.0F, n);
  cudaFreeAsync(temporary, second);
  return cudaGetLastError();
}

class ScaleTwiceTest : public testing::Test {
 protected:
  ScaleTwiceTest() {
    cudaMalloc(&in, 1000 * sizeof(float));
    cudaMalloc(&out, 1000 * sizeof(float));
    cudaStreamCreate(&stream);
  }

  float* in = nullptr;
  float* out = nullptr;
  cudaStream_t stream = nullptr;
};

TEST_F(ScaleTwiceTest, CoversEveryElementInOrder) {
  racecheck::VirtualRun run;
  ASSERT_EQ(ScaleTwice(in, out, 1000, stream, stream), cudaSuccess);

  const racecheck::Launch last = run.Launches().at(1);
  EXPECT_EQ(last.kernel, "scale<float>");
  EXPECT_THAT(last.grid, testing::ElementsAre(4, 1, 1));
  EXPECT_EQ(last.stream, stream);
  EXPECT_EQ(last.Argument<float*>(1), out);
  EXPECT_EQ(last.Argument<int>(3), 1000);
  EXPECT_THAT(run.GetTrace(), racecheck::IsRaceFree());
}

TEST_F(ScaleTwiceTest, LaunchesNothingWithoutMemory) {
  racecheck::VirtualRun run;
  run.Fail("cudaMallocAsync", cudaErrorMemoryAllocation);
  EXPECT_EQ(ScaleTwice(in, out, 1000, stream, stream), cudaErrorMemoryAllocation);
  EXPECT_THAT(run.Launches(), testing::IsEmpty());
  EXPECT_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
}

TEST_F(ScaleTwiceTest, RacesOnTwoStreams) {
  racecheck::VirtualRun run;
  cudaStream_t other = nullptr;
  cudaStreamCreate(&other);
  ASSERT_EQ(ScaleTwice(in, out, 1000, stream, other), cudaSuccess);
  EXPECT_THAT(run.GetTrace(), racecheck::HasFinding("read-write"));
}
