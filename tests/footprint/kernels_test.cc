#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "tests/footprint/device.h"

namespace racecheck::footprint {
namespace {

using reference::Disagreement;
using reference::Show;
using ::testing::HasSubstr;

// The least that the analysis must achieve. Whatever it says must also be sound.
enum Grade : uint8_t {
  kExact,
  kTight,    // No access strays from the touched bytes by more than half their span.
  kBounded,  // Not opaque.
  kSound,
};

struct Case {
  Grade grade;
  Call call;
};

constexpr std::array<uint32_t, 3> X(uint32_t x, uint32_t y = 1) { return {x, y, 1}; }

const Case kCases[] = {
    {kExact, {"fill", X(4), X(32), {kA, 100}}},
    {kExact, {"fill", X(4), X(32), {kB + 12, 100}}},
    {kExact, {"fill", X(2), X(32), {kA, 100}}},
    {kExact, {"fill", X(2), X(32), {kA, 0}}},
    {kExact, {"fill", X(2), X(32), {kA, -5}}},
    {kExact, {"saxpy", X(4), X(32), {kA, kB, 97}}},
    {kExact, {"saxpy", X(4), X(32), {kA, kA + 40, 97}}},
    {kExact, {"ramp", X(2), X(32), {kA, 1000}}},
    {kExact, {"ramp", X(2), X(32), {kA, 10}}},
    {kExact, {"paint", X(2, 3), X(16, 4), {kA, 512, 25, 10}}},
    {kBounded, {"gather", X(2), X(32), {kA, kB, kC, 60}}},
    {kBounded, {"scatter", X(2), X(32), {kA, kB, 60}}},
    {kBounded, {"scatter", X(2), X(32), {kA, kIota, 60}}},
    {kExact, {"amplify", X(2), X(32), {kA, kB, 50}}},
    {kExact, {"accumulate", X(2), X(32), {kA, kB, 50}}},
    {kExact, {"consume", X(2), X(32), {kA, kB, kC}}},

    {kExact, {"grid_stride", X(3), X(32), {kA, kB, 1001}}},
    {kExact, {"chunks", X(2), X(8), {kA, 150, 11}}},
    {kExact, {"backwards", X(2), X(16), {kA, kB, 333}}},
    {kExact, {"walk_pointer", X(1), X(32), {kA, kA + 1000, kB}}},
    {kExact, {"walk_pointer", X(1), X(32), {kA, kA + 2000, kB}}},
    {kExact, {"stencil", X(2), X(32), {kA, kB, 50}}},
    {kExact, {"clamped", X(2), X(32), {kA, kB, 50}}},
    {kExact, {"matmul", X(2, 2), X(8, 4), {kA, kB, kC, 7, 13, 19, 40}}},
    {kExact, {"tiled_matmul", X(2, 3), X(8, 8), {kA, kB, kC, 20, 13, 27}}},
    {kExact, {"row_norm", X(3), X(64), {kA, kB, kC, 200, 256}}},
    {kTight, {"tree_sum", X(2), X(32), {kA}}},
    {kTight, {"causal", X(1), X(32), {kA, 20}}},
    {kExact, {"optional_bias", X(2), X(32), {kA, 0, 0, kD, 0}}},
    {kExact, {"optional_bias", X(2), X(32), {kA, kB, 0, kD, 1}}},
    {kExact, {"optional_bias", X(2), X(32), {kA, kB, 0, kD, 3}}},
    {kExact, {"optional_bias", X(2), X(32), {kA, kB, 0, kD, 9}}},
    {kBounded, {"optional_bias", X(2), X(32), {kA, kB, kC, kD, 4}}},

    {kExact, {"transpose", X(4), X(32), {kA, kB, 9, 13}}},
    {kExact, {"strided_copy", X(4), X(32), {kA, kB, 105, 7, 5, 10, 100}}},
    {kExact, {"by_constant", X(4), X(32), {kA, 100}}},
    {kExact, {"by_multiplier", X(4), X(32), {kA, 100, 7, 613566757, 3}}},
    {kSound, {"by_multiplier", X(4), X(32), {kA, 100, 7, 1999999999, 2}}},
    {kExact, {"broadcast", X(4), X(32), {kA, kB, 24, 100}}},
    {kExact, {"ring", X(1), X(32), {kA, 90, 100}}},
    {kTight, {"swizzle", X(2), X(32), {kA}}},
    {kBounded, {"wraps", X(1), X(32), {kA, 0xFFFFFFF0}}},
    {kBounded, {"narrows", X(2), X(32), {kA, 5}}},
    {kBounded, {"below_zero", X(1), X(32), {kA, 10}}},
    {kBounded, {"resample", X(2), X(32), {kA, kB, 0x3FC00000}}},

    {kExact, {"vectors", X(2), X(32), {kA, kB, 50}}},
    {kExact, {"dequantize", X(2), X(32), {kA, kB}}},
    {kExact, {"async_copy", X(2), X(32), {kA, kB, 5}}},
    {kExact, {"async_copy_padded", X(2), X(32), {kA, 50}}},
    {kExact, {"bulk_copy", X(3), X(32), {kA, kB, 160}}},
    {kTight, {"tensor_store", X(3, 2), X(32), {kMapWord}}},
    {kBounded, {"tensor_store", X(1), X(32), {kMapWord}}},
    {kExact, {"matrices", X(2), X(32), {kA, kB, kC, 48, 64}}},
    {kExact, {"add_by_column", X(5), X(32), {kA}}},
    {kBounded, {"ticket", X(1), X(32), {kA, kB}}},

    {kExact, {"pick_source", X(3), X(32), {kA, kB, kA + 4096, kC, kD}}},
    {kExact, {"spilled", X(2), X(32), {kA, kB, kC, 1}}},
    {kExact, {"either", X(2), X(32), {kA, kB}}},
    {kExact, {"either", X(1), X(32), {kA, kB}}},
    {kExact, {"calls", X(2), X(32), {kA, kB}}},
    {kExact, {"changed_by_callee", X(2), X(32), {kA}}},
    {kSound, {"recursive", X(1), X(4), {kA, 3}}},
    {kExact, {"through_shared", X(2), X(32), {kA}}},
    {kTight, {"through_shuffle", X(1), X(96), {kA}}},
    {kExact, {"aligned_down", X(1), X(32), {kA + 7}}},
    {kExact, {"aligned_down", X(1), X(32), {kA + 16}}},
    {kSound, {"by_difference", X(1), X(1), {kA, kB, kC}}},
    {kExact, {"variables", X(2), X(32), {50}}},
    {kExact, {"batched", X(3), X(32), {kTable, 20}}},

    {kBounded, {"masked", X(2), X(32), {kA, kB}}},
    {kBounded, {"sparse_rows", X(1), X(32), {kA, kB, kC}}},
    {kBounded, {"search", X(1), X(32), {kA, kB, 40}}},
    {kBounded, {"look_up", X(1), X(32), {kA, kB, kC}}},
    {kBounded, {"writes_own_index", X(1), X(32), {kIota, kB}}},
    {kExact, {"sometimes_waits", X(1), X(32), {kA}}},
    {kExact, {"waits_in_loop", X(1), X(32), {kA, 7}}},
    {kBounded, {"polls", X(1), X(32), {kA, kB, kC}}},
    {kExact, {"checked", X(2), X(32), {kA, 50}}},
};

Device& TheDevice() {
  static Device& device = *new Device("tests/footprint/kernels.ptx");
  return device;
}

bool IsTight(const Access& access, const reference::Touched& touched) {
  const uint64_t allocation = access.address() / kAllocationBytes * kAllocationBytes;
  uint64_t lowest = UINT64_MAX;
  uint64_t highest = 0;
  for (const reference::ByteSet& bytes : touched.all) {
    lowest = std::min(lowest, bytes.Lowest(allocation, kAllocationBytes).value_or(UINT64_MAX));
    highest = std::max(highest, bytes.Highest(allocation, kAllocationBytes).value_or(0));
  }
  const uint64_t slack = (highest - lowest) / 2;
  bool inside = true;
  reference::ForEachRun(access, [&](uint64_t address, uint64_t size) {
    inside = inside && address + slack >= lowest && address + size <= highest + slack + 1;
  });
  return inside;
}

Grade GradeOf(const Footprint& footprint, const reference::Touched& touched) {
  if (!footprint.opaque.empty()) return kSound;
  if (std::ranges::all_of(footprint.accesses, &Access::exact)) return kExact;
  return std::ranges::all_of(footprint.accesses, [&](auto& a) { return IsTight(a, touched); })
             ? kTight
             : kBounded;
}

TEST(KernelsTest, AreSoundAndAsPreciseAsPromised) {
  for (const auto& [grade, call] : kCases) {
    const auto [footprint, touched] = TheDevice().Run(call);
    SCOPED_TRACE(call.Text() + "\n" + Show(footprint));
    EXPECT_TRUE(touched.ok()) << touched.status();
    if (!touched.ok()) continue;
    EXPECT_EQ(Disagreement(footprint, *touched), "");
    EXPECT_LE(int{GradeOf(footprint, *touched)}, int{grade});
  }
}

TEST(KernelsTest, RunAsTheReferenceRunsThem) {
  // The first has a made-up tensor map, and the second never sets its barrier up.
  const std::set<std::string> cannot_run = {"tensor_store", "bulk_copy"};
  // The reference computes no halves.
  const std::set<std::string> has_other_values = {"vectors", "dequantize"};
  uint64_t compared_values = 0;
  for (const auto& [grade, call] : kCases) {
    if (cannot_run.contains(call.kernel)) continue;
    SCOPED_TRACE(call.Text());
    const Comparison comparison = TheDevice().Execute(call);
    EXPECT_TRUE(comparison.is_defined);
    EXPECT_EQ(comparison.not_finished, "");
    EXPECT_EQ(comparison.against_analysis, "");
    EXPECT_EQ(comparison.against_bytes, "");
    if (has_other_values.contains(call.kernel)) continue;
    EXPECT_EQ(comparison.against_values, "");
    compared_values += comparison.compared_values;
  }
  EXPECT_GT(compared_values, 20'000);
}

// The one access of a launch through the argument at `position`.
Access Through(uint32_t position, const Call& call) {
  std::vector<Access> accesses = TheDevice().Analyze(call).accesses;
  std::erase_if(accesses, [&](const Access& access) { return access.argument != position; });
  EXPECT_EQ(accesses.size(), 1) << call.Text();
  return accesses.empty() ? Access() : accesses[0];
}

TEST(KernelsTest, SayWhyTheyAreNotExact) {
  const Call gather = {"gather", X(2), X(32), {kA, kB, kC, 60}};
  EXPECT_EQ(Through(0, gather).doubt, Doubt::kLoadedIndex);
  EXPECT_EQ(Through(1, gather).doubt, Doubt::kNone);
  EXPECT_EQ(Through(2, gather).doubt, Doubt::kNone);
  const Access masked = Through(1, {"masked", X(2), X(32), {kA, kB}});
  EXPECT_EQ(masked.doubt, Doubt::kLoadedGuard);
  EXPECT_EQ(masked.region.run_bytes, 256);
  EXPECT_EQ(Through(1, {"polls", X(1), X(32), {kA, kB, kC}}).doubt, Doubt::kDeviceFlag);
  for (const Call& call :
       {Call{"batched", X(3), X(32), {kA, 20}}, Call{"indirect", X(1), X(1), {0x100, kA}},
        Call{"surface", X(1), X(1), {1}}, Call{"tensor_store", X(1), X(32), {kMapWord + 1}}}) {
    EXPECT_NE(TheDevice().Analyze(call).opaque, "") << call.Text();
  }
}

TEST(KernelsTest, DescribeTheirAtomics) {
  // The numbers of trace.proto.
  constexpr int kAdd = 1, kMax = 4, kF32 = 3, kI32 = 7, kU32 = 8;
  auto atomic = [](uint32_t position, const Call& call) {
    const Atomic a = Through(position, call).atomic;
    return std::tuple(static_cast<int>(a.op), static_cast<int>(a.type), a.returns,
                      std::min(a.addends, 3U));
  };
  EXPECT_EQ(atomic(1, {"accumulate", X(2), X(32), {kA, kB, 50}}), std::tuple(kAdd, kF32, false, 3));
  EXPECT_EQ(atomic(1, {"accumulate", X(2), X(32), {kA, kB, 2}}), std::tuple(kAdd, kF32, false, 2));
  EXPECT_EQ(atomic(0, {"add_apart", X(5), X(32), {kA}}), std::tuple(kAdd, kF32, false, 1));
  EXPECT_EQ(atomic(0, {"add_by_column", X(5), X(32), {kA}}), std::tuple(kAdd, kF32, false, 3));
  using ::testing::_;
  using ::testing::FieldsAre;
  EXPECT_THAT(atomic(0, {"largest", X(1), X(32), {kA}}), FieldsAre(kMax, kI32, false, _));
  EXPECT_THAT(atomic(0, {"ticket", X(1), X(32), {kA, kB}}), FieldsAre(kAdd, kU32, true, _));
}

TEST(KernelsTest, KnowWhatFollowsTheDependencyWait) {
  const Call consume = {"consume", X(2), X(32), {kA, kB, kC}};
  EXPECT_TRUE(TheDevice().Analyze(consume).waits);
  EXPECT_FALSE(Through(0, consume).before_wait);
  EXPECT_TRUE(Through(1, consume).before_wait);
  EXPECT_FALSE(Through(2, consume).before_wait);
}

// No one could run these thread by thread.
TEST(KernelsTest, AreExactOnHugeGrids) {
  const Access filled = Through(0, {"fill", X(1 << 20), X(1024), {kA, 1'000'000'001}});
  EXPECT_TRUE(filled.exact());
  EXPECT_EQ(filled.region.run_bytes, 4'000'000'004);
  const Access ramped = Through(0, {"ramp", X(3), X(32), {kA, 50'000'000'001}});
  EXPECT_TRUE(ramped.exact());
  EXPECT_EQ(ramped.region.run_bytes, 200'000'000'004);
}

TEST(ReferenceTest, FindsTheBytesThatTheSourceNames) {
  auto touched = [](const Call& call, reference::Use use) {
    const reference::ByteSet bytes = TheDevice().Run(call).touched.value().all[use];
    return std::tuple(bytes.Lowest().value() - kA, bytes.Highest().value() + 1 - kA, bytes.Count());
  };
  using reference::kRead;
  using reference::kWrite;
  EXPECT_EQ(touched({"paint", X(2, 3), X(16, 4), {kA, 512, 25, 10}}, kWrite),
            std::tuple(0, 9 * 512 + 100, 1000));
  EXPECT_EQ(touched({"by_constant", X(4), X(32), {kA, 100}}, kWrite),
            std::tuple(0, 4 * (14 * 16 + 2), 400));
  EXPECT_EQ(touched({"through_shuffle", X(1), X(96), {kA}}, kWrite), std::tuple(0, 928, 384));
  EXPECT_EQ(touched({"through_shared", X(2), X(32), {kA}}, kWrite), std::tuple(0, 528, 256));
  EXPECT_EQ(touched({"changed_by_callee", X(1), X(8), {kA}}, kWrite), std::tuple(400, 432, 32));
  EXPECT_EQ(touched({"async_copy_padded", X(2), X(32), {kA, 50}}, kRead), std::tuple(0, 800, 800));
  EXPECT_EQ(touched({"tensor_store", X(3, 2), X(32), {kMapWord}}, kWrite),
            std::tuple(0, 11 * 128 + 80, 960));
}

TEST(ReferenceTest, ObjectsToOneWrongByte) {
  const reference::Touched touched =
      TheDevice().Run({"fill", X(1), X(32), {kA, 10}}).touched.value();
  auto judge = [&](uint64_t size, Doubt doubt, bool before_wait = true) {
    const Access access = {
        .mode = Mode::kWrite, .region = {kA, size, {}}, .doubt = doubt, .before_wait = before_wait};
    return Disagreement({.accesses = {access}}, touched);
  };
  EXPECT_EQ(judge(40, Doubt::kNone), "");
  EXPECT_EQ(judge(41, Doubt::kIrregular), "");
  EXPECT_THAT(judge(41, Doubt::kNone), HasSubstr("exact"));
  EXPECT_THAT(judge(39, Doubt::kIrregular), HasSubstr("misses 1 bytes of write"));
  EXPECT_THAT(judge(40, Doubt::kNone, false), HasSubstr("before the wait"));
}

}  // namespace
}  // namespace racecheck::footprint
