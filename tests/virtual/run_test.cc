// VirtualRun, over the virtual HIP runtime. examples/launch_test.cu has launches, over CUDA's.
#include "racecheck/virtual/run.h"

#include <gtest/gtest.h>

#include <cstddef>

// So that the test needs no toolkit.
extern "C" {
int hipMalloc(void** memory, size_t size);
int hipMemsetAsync(void* memory, int value, size_t size, void* stream);
int hipStreamCreate(void** stream);
int hipDestroySurfaceObject(void* surface);
}

namespace racecheck {
namespace {

Verdict VerdictOf(const VirtualRun& run) { return Check(run.GetTrace()).verdict; }

TEST(VirtualRun, ChecksOnlyWhatHappensWhileItLives) {
  void* memory = nullptr;
  void* streams[2];
  ASSERT_EQ(hipMalloc(&memory, 64), 0);
  for (void*& stream : streams) ASSERT_EQ(hipStreamCreate(&stream), 0);
  {
    const VirtualRun run;
    hipMemsetAsync(memory, 0, 64, streams[0]);
    EXPECT_EQ(VerdictOf(run), Verdict::kClean);
    hipMemsetAsync(memory, 1, 64, streams[1]);
    EXPECT_EQ(Check(run.GetTrace()).findings.at(0).kind, "write-write");
  }
  const VirtualRun run;
  hipMemsetAsync(memory, 2, 64, streams[0]);
  EXPECT_EQ(VerdictOf(run), Verdict::kClean);
}

TEST(VirtualRun, FailsTheChosenCallsAndNoneAfterItsEnd) {
  void* memory = nullptr;
  {
    VirtualRun run;
    run.Fail("hipMalloc", 2, /*skip=*/1, /*times=*/2);
    for (const int expected : {0, 2, 2, 0}) EXPECT_EQ(hipMalloc(&memory, 4), expected);
    run.Fail("hipMalloc", 2);
  }
  EXPECT_EQ(hipMalloc(&memory, 4), 0);
}

TEST(VirtualRun, AnUnmodelledCallMakesEachOfItsRunsIncompleteAndNoOther) {
  for (const bool calls : {true, false, true}) {
    const VirtualRun run;
    void* memory = nullptr;
    hipMalloc(&memory, 4);
    if (calls) hipDestroySurfaceObject(nullptr);
    EXPECT_EQ(VerdictOf(run), calls ? Verdict::kIncomplete : Verdict::kClean);
  }
}

}  // namespace
}  // namespace racecheck
