// RACECHECK_SEEDS sets the number of kernels, and RACECHECK_FIRST_SEED where they start.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "tests/footprint/device.h"
#include "tests/footprint/random_kernel.h"

namespace racecheck::footprint {
namespace {

constexpr uint64_t kKernelsPerFile = 200;
constexpr uint64_t kLaunchesPerKernel = 6;
constexpr uint64_t kExecutionsPerKernel = 3;

uint64_t Setting(const char* name, uint64_t usual) {
  const char* value = std::getenv(name);
  return value == nullptr ? usual : std::stoull(value);
}

std::string Nvcc() {
  const char* path = std::getenv("NVCC");
  return path == nullptr ? "/usr/local/cuda/bin/nvcc" : path;
}

// The analysis takes a loaded index to stay inside its allocation.
bool StaysInBounds(const reference::Touched& touched) {
  return std::ranges::all_of(touched.all, [](const reference::ByteSet& bytes) {
    uint64_t inside = 0;
    for (const int64_t middle : {kA, kB, kC, kD, kIota}) {
      inside += bytes.Count(middle - kAllocationBytes / 2, kAllocationBytes);
    }
    return inside == bytes.Count();
  });
}

struct Tally {
  uint64_t launches = 0;
  uint64_t judged = 0;
  uint64_t exact = 0;
  uint64_t opaque = 0;
  uint64_t executed = 0;
  uint64_t with_values = 0;  // Of those, the ones whose results no race decides.
};

void Judge(Device& device, uint64_t seed, Tally& tally) {
  for (uint64_t launch = 0; launch < kLaunchesPerKernel; ++launch) {
    const Call call = RandomCall(seed, launch);
    const auto [footprint, touched] = device.Run(call, {.seed = launch, .max_steps = 1'000'000});
    ++tally.launches;
    if (absl::IsOutOfRange(touched.status())) continue;
    ASSERT_TRUE(touched.ok()) << touched.status() << "\n" << RandomKernel(seed);
    if (!StaysInBounds(*touched)) continue;
    ++tally.judged;
    if (!footprint.opaque.empty()) {
      ++tally.opaque;
    } else if (std::ranges::all_of(footprint.accesses, &Access::exact)) {
      ++tally.exact;
    }
    ASSERT_EQ(reference::Disagreement(footprint, *touched), "")
        << call.Text() << "\n"
        << reference::Show(footprint) << RandomKernel(seed);
  }
}

void JudgeExecution(Device& device, uint64_t seed, Tally& tally) {
  const std::string source = RandomKernel(seed);
  // These may be reached by a part of a warp, or read a lane that is not there.
  const bool may_be_undefined = source.find("_sync(") != std::string::npos;
  for (uint64_t launch = 0; launch < kExecutionsPerKernel; ++launch) {
    const Call call = RandomCall(seed, launch);
    const Comparison comparison = device.Execute(call);
    SCOPED_TRACE(call.Text() + "\n" + source);
    ASSERT_EQ(comparison.not_finished, "");
    ASSERT_EQ(comparison.against_analysis, "");
    if (!comparison.is_defined || may_be_undefined) continue;
    ASSERT_EQ(comparison.against_bytes, "");
    ASSERT_EQ(comparison.against_values, "");
    ++tally.executed;
    if (comparison.compared_values != 0) ++tally.with_values;
  }
}

TEST(RandomKernelsTest, MissNoByteAndInventNone) {
  const uint64_t first = Setting("RACECHECK_FIRST_SEED", 0);
  const uint64_t end = first + Setting("RACECHECK_SEEDS", kKernelsPerFile);
  const std::string stem = ::testing::TempDir() + "/random" + std::to_string(first);
  Tally tally;
  for (uint64_t start = first; start < end; start += kKernelsPerFile) {
    const uint64_t stop = std::min(end, start + kKernelsPerFile);
    std::string source = RandomKernelPrelude();
    for (uint64_t seed = start; seed < stop; ++seed) source += RandomKernel(seed);
    std::ofstream(stem + ".cu") << source;
    const std::string compile =
        absl::StrCat(Nvcc(), " -w -arch=sm_90 -ptx ", stem, ".cu -o ", stem, ".ptx");
    ASSERT_EQ(std::system(compile.c_str()), 0);
    Device device(stem + ".ptx");
    for (uint64_t seed = start; seed < stop; ++seed) {
      Judge(device, seed, tally);
      JudgeExecution(device, seed, tally);
    }
  }
  std::printf("%lu launches, %lu judged: %lu exact, %lu opaque\n", tally.launches, tally.judged,
              tally.exact, tally.opaque);
  std::printf("%lu executed, %lu with values\n", tally.executed, tally.with_values);
  // Saying nothing would be sound too.
  if (end - first < kKernelsPerFile) return;
  EXPECT_GT(tally.judged, tally.launches * 8 / 10);
  EXPECT_GT(tally.exact, tally.judged / 2);
  EXPECT_LT(tally.opaque, tally.judged / 20);
  EXPECT_GT(tally.executed, (end - first) * kExecutionsPerKernel / 2);
  EXPECT_GT(tally.with_values, tally.executed / 3);
}

}  // namespace
}  // namespace racecheck::footprint
