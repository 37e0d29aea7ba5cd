// What needs no compiler. tests/footprint judges compiled kernels against an interpreter.
#include "capture/footprint/analyzer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>

#include "capture/footprint/bounds.h"

namespace racecheck::footprint {
namespace {

using ::testing::HasSubstr;

constexpr uint64_t kMebibyte = 1 << 20;
constexpr uint64_t kFirst = uint64_t{0x7f} << 40;

// Every mebibyte from kFirst on is an allocation.
class Mebibytes : public Memory {
 public:
  std::optional<Allocation> AllocationAt(uint64_t address) const override {
    if (address >> 40 != kFirst >> 40) return std::nullopt;
    return Allocation{address / kMebibyte * kMebibyte, kMebibyte};
  }
};

// In `body`, %p is the first argument, %n the second, %t the thread and %i its index in the grid.
std::string Kernel(const std::string& body, const std::string& target = "sm_90") {
  return ".version 8.0\n.target " + target + R"(
.address_size 64
.shared .align 4 .b8 slots[512];
.entry k(.param .u64 p, .param .u64 n, .param .u64 unused) {
  .reg .b64 %p, %a; .reg .b32 %n, %t, %i, %r<4>; .reg .pred %q; .reg .f32 %f;
  ld.param.u64 %p, [p]; ld.param.u32 %n, [n];
  mov.u32 %t, %tid.x; mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x; mad.lo.s32 %i, %r0, %r1, %t;
)" + body +
         "\nret; }";
}

constexpr char kStoreAtI[] = "mad.wide.s32 %a, %i, 4, %p; st.global.u32 [%a], 0;";
constexpr char kGuard[] = "setp.ge.s32 %q, %i, %n; @%q ret;";

class AnalyzerTest : public ::testing::Test {
 protected:
  void Load(const std::string& text) {
    launch_.module = analyzer_.AddModule({texts_.emplace_back(text)});
  }

  Footprint Run(uint64_t pointer, uint64_t n, uint64_t unused = 0) {
    const uint64_t values[] = {pointer, n, unused};
    launch_.arguments.clear();
    for (const uint64_t& value : values) {
      launch_.arguments.emplace_back(reinterpret_cast<const char*>(&value), sizeof(value));
    }
    return analyzer_.Analyze(launch_, Mebibytes());
  }

  // Such as "0+400 ~64+8x3", from kFirst, with a tilde before a bound.
  std::string Show(uint64_t pointer, uint64_t n, uint64_t unused = 0) {
    const Footprint footprint = Run(pointer, n, unused);
    std::string text = footprint.opaque;
    for (const Access& access : footprint.accesses) {
      text += (text.empty() ? "" : " ") + std::string(access.exact() ? "" : "~") +
              std::to_string(access.address() - kFirst) + "+" +
              std::to_string(static_cast<uint64_t>(access.region.run_bytes));
      for (const geometry::Dimension& dimension : access.region.dimensions())
        text += "x" + std::to_string(dimension.count);
    }
    return text;
  }

  std::deque<std::string> texts_;
  Analyzer analyzer_;
  Launch launch_ = {.kernel = "k", .grid = {4, 1, 1}, .block = {32, 1, 1}};
};

TEST_F(AnalyzerTest, EvaluatesAgainOnlyForArgumentsThatMatter) {
  Load(Kernel(std::string(kGuard) + kStoreAtI));
  EXPECT_EQ(Show(kFirst, 100), "0+400");
  EXPECT_EQ(Show(kFirst + 12, 100 + (uint64_t{7} << 32), 99), "12+400");
  EXPECT_EQ(analyzer_.statistics().evaluations, 1);
  EXPECT_EQ(Show(kFirst, 101), "0+404");
  EXPECT_EQ(analyzer_.statistics().evaluations, 2);
}

TEST_F(AnalyzerTest, EvaluatesAgainForBitsOfAPointerThatAreTested) {
  Load(Kernel(std::string("and.b64 %a, %p, 15; setp.ne.u64 %q, %a, 0; @%q ret;") + kStoreAtI));
  EXPECT_EQ(Show(kFirst, 0), "0+512");
  EXPECT_EQ(Show(kFirst + 4, 0), "");
  EXPECT_EQ(Show(kFirst + 32, 0), "32+512");
  EXPECT_EQ(analyzer_.statistics().evaluations, 2);
}

TEST_F(AnalyzerTest, TakesNoMoreStepsForMoreThreads) {
  Load(Kernel(R"(mov.u32 %r2, %nctaid.x;
      again: div.s32 %r3, %i, 100; add.s32 %r3, %r3, %i;
      mad.wide.s32 %a, %r3, 4, %p; st.global.u32 [%a], 0;
      mad.lo.s32 %i, %r2, %r1, %i; setp.lt.s32 %q, %i, %n; @%q bra again;)"));
  EXPECT_EQ(Show(kFirst, 1000), "0+400x10");
  const uint64_t few = analyzer_.statistics().steps;
  launch_.grid[0] = 100'000;
  launch_.block[0] = 1024;
  EXPECT_EQ(Show(kFirst, 1'000'000'000), "0+400x10000000");
  EXPECT_LT(analyzer_.statistics().steps - few, 2 * few);
}

TEST_F(AnalyzerTest, BoundsWhatItHasNoBudgetFor) {
  Load(Kernel(std::string("mul.lo.s32 %i, %i, %i; rem.u32 %i, %i, 100003;") + kStoreAtI));
  launch_.grid[0] = 1'000'000;
  const Footprint footprint = Run(kFirst, 0);
  EXPECT_EQ(footprint.opaque, "");
  ASSERT_FALSE(footprint.accesses.empty());
  EXPECT_EQ(footprint.accesses.back().doubt, Doubt::kIrregular);
  EXPECT_EQ(footprint.accesses.back().region.run_bytes, 4 * 100003);
  EXPECT_LT(analyzer_.statistics().steps, 1'000'000);
}

TEST_F(AnalyzerTest, FollowsAnIndexThroughSharedMemoryOnlyIfEveryStoreAgrees) {
  const auto kernel = [](const std::string& more) {
    return Kernel(R"(mov.u32 %r2, slots; mad.lo.s32 %r3, %t, 4, %r2; st.shared.u32 [%r3], %i;
        bar.sync 0; ld.shared.u32 %i, [%r2+12];)" +
                  std::string(kStoreAtI) + more);
  };
  Load(kernel(""));
  EXPECT_EQ(Show(kFirst, 0), "12+4x4");
  Load(kernel("st.shared.u32 [%r2+400], 200;"));
  EXPECT_EQ(Show(kFirst, 0), "12+4x4");
  Load(kernel("st.shared.u32 [%r2+12], 200;"));
  EXPECT_EQ(Show(kFirst, 0), "~0+804");
  for (const char* more :
       {"red.shared.add.u32 [%r3], 1;", "st.shared.f32 [%r3], %f;", "st.shared.u8 [%r2+15], 1;"}) {
    Load(kernel(more));
    EXPECT_EQ(Show(kFirst, 0), "~0+1048576") << more;
  }
}

TEST_F(AnalyzerTest, CountsAThreadThatAddsAloneOnce) {
  const auto addends = [&](const std::string& index) {
    Load(Kernel("mad.wide.s32 %a, " + index + R"(, 4, %p;
        again: red.global.add.f32 [%a], %f; red.global.add.f32 [%a], %f;
        sub.s32 %n, %n, 1; setp.gt.s32 %q, %n, 0; @%q bra again;)"));
    return Run(kFirst, 5).accesses.at(0).atomic.addends;
  };
  EXPECT_EQ(addends("%i"), 1);
  EXPECT_EQ(addends("%t"), 4 * 2 * 5);
}

TEST_F(AnalyzerTest, DoubtsAllOfALoopThatPolls) {
  Load(Kernel("hop: " + std::string(kStoreAtI) + R"(
      spin: ld.acquire.gpu.u32 %r2, [%p+4096]; setp.eq.u32 %q, %r2, 0; @%q bra spin;
      sub.s32 %n, %n, 1; setp.gt.s32 %q, %n, 0; @%q bra hop;)"));
  EXPECT_THAT(Show(kFirst, 3), ::testing::StartsWith("~0+512 "));
  EXPECT_THAT(Show(kFirst, 1), ::testing::StartsWith("0+512 "));
}

TEST_F(AnalyzerTest, KeepsOnlyTheStrideThatSurvivesWrappingAround) {
  Load(Kernel("ld.shared.u64 %a, [slots]; mad.lo.u64 %a, %a, 24, %p; st.global.u32 [%a], 0;"));
  EXPECT_EQ(Show(kFirst, 0), "~0+4x131072");
}

TEST_F(AnalyzerTest, LeavesOutTheDriversGridBarrier) {
  Load(Kernel(R"(mov.u32 %r2, %envreg2; mov.u32 %r3, %envreg1; mov.b64 %a, {%r2, %r3};
      spin: ld.acquire.gpu.u32 %r2, [%a+4]; setp.eq.u32 %q, %r2, 0; @%q bra spin;)" +
              std::string(kStoreAtI)));
  EXPECT_EQ(Show(kFirst, 0), "0+512");
}

TEST_F(AnalyzerTest, BoundsAnIndexFromAFormOfAnInstructionThatIsNotFollowed) {
  Load(Kernel(std::string("add.u16x2 %i, %i, 1;") + kStoreAtI));
  EXPECT_EQ(Show(kFirst, 0), "~0+1048576");
}

TEST_F(AnalyzerTest, DoubtsCodeForAnotherArchitecture) {
  launch_.architecture = 90;
  Load(Kernel(kStoreAtI, "sm_80"));
  EXPECT_EQ(Show(kFirst, 0), "0+512");
  Load(Kernel(kStoreAtI, "sm_120"));
  EXPECT_EQ(Show(kFirst, 0), "~0+512 ~0+1048576");
}

TEST_F(AnalyzerTest, SaysWhyALaunchIsOpaque) {
  const std::pair<std::string, std::string> cases[] = {
      {Kernel("trap;"), "every thread of its PTX traps"},
      {Kernel("frobnicate.b32 %r0;"), "instruction frobnicate"},
      {Kernel("call.uni elsewhere, ();"), "it calls elsewhere, and it has no PTX"},
      {Kernel("ld.global.u64 %a, [%p]; st.u32 [%a], 0;"), "a table that the host did not fill"},
      {Kernel("setp.eq.u32 %q, %t, 0; @%q bra b; a: add.s32 %i, %i, 1; b: @%q bra a;"),
       "two ways in"},
      {Kernel("bra nowhere;"), "there is no label nowhere"},
      {Kernel("add.s32 %i, %i,;"), "line 5: expected an integer, at ';'"},
      {Kernel("{"), "never closed"},
      {".version 8.0\n.entry other() { ret; }", "does not hold it"},
      {".version 8.0\n.entry k(.param .u64 p) { ret; }",
       "it takes 1 arguments, and 3 were recorded"}};
  for (const auto& [text, reason] : cases) {
    Load(text);
    EXPECT_THAT(Run(kFirst, 0).opaque, HasSubstr(reason));
  }
  Load(Kernel("setp.gt.u32 %q, %i, %n; @%q frobnicate.b32 %r0;"));
  EXPECT_EQ(Run(kFirst, 127).opaque, "");  // No thread reaches it.
  EXPECT_NE(Run(kFirst, 126).opaque, "");
}

TEST(BoundByArguments, NeedsAllThatWasSeenToLieInThem) {
  const auto bounded = [](int64_t start, const char* reason = kUntracedPointer) {
    const Launch launch = {.arguments = {{reinterpret_cast<const char*>(&kFirst), sizeof kFirst}}};
    Footprint seen = {.accesses = {{.region = {start, 8, {}}}}, .opaque = reason};
    BoundByArguments(launch, Mebibytes(), seen);
    return seen;
  };
  const Footprint inside = bounded(kFirst + kMebibyte - 8);
  EXPECT_EQ(inside.opaque, "");
  EXPECT_EQ(inside.accesses.back().region.run_bytes, kMebibyte);
  EXPECT_FALSE(inside.accesses.back().exact());
  EXPECT_EQ(bounded(kFirst + kMebibyte - 4).opaque, kUntracedPointer);
  EXPECT_EQ(bounded(kFirst, "it takes a pointer from a table").opaque,
            "it takes a pointer from a table");
}

}  // namespace
}  // namespace racecheck::footprint
