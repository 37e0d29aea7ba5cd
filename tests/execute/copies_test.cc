// cp.async.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>

#include "tests/execute/test_device.h"

namespace racecheck::execute {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// Thread t has 16 bytes of shared memory at `to`, all ones at first, and 16 of the input at `from`.
// After `copy`, it writes out what its shared bytes hold.
std::string Kernel(std::string_view copy) {
  return R"(
    .entry k(.param .u64 in, .param .u64 out) {
      .shared .align 16 .b8 tile[1024];
      .reg .b32 t, to, n, a, b, c, d;
      .reg .b64 from, result;
      .reg .pred p;
      mov.u32 t, %tid.x;
      mov.u32 to, tile;
      mad.lo.u32 to, t, 16, to;
      ld.param.u64 from, [in];
      mad.wide.u32 from, t, 16, from;
      st.shared.v4.b32 [to], {-1, -1, -1, -1};
  )" + std::string(copy) +
         R"(
      cp.async.commit_group;
      cp.async.wait_group 0;
      cp.async.wait_all;
      ld.shared.v4.b32 {a, b, c, d}, [to];
      ld.param.u64 result, [out];
      mad.wide.u32 result, t, 16, result;
      st.global.v4.b32 [result], {a, b, c, d};
    })";
}

class Copies : public testing::TestWithParam<Simd> {
 protected:
  Copies() { std::iota(in_.begin(), in_.end(), 1); }

  Outcome Run(std::string_view copy) {
    return device_.Run(device_.Decode(Kernel(copy), "k", GetParam()),
                       {.block = {kThreads, 1, 1}, .arguments = Arguments(in_, out_)});
  }

  // What comes out if thread t copies `size` bytes, of which `taken(t)` are from the input.
  template <typename Taken>
  std::vector<uint8_t> Expected(int size, Taken taken) const {
    std::vector<uint8_t> bytes(in_.size());
    for (int i = 0; i < std::ssize(bytes); ++i) {
      bytes[i] = i % 16 >= size ? 0xff : i % 16 < taken(i / 16) ? in_[i] : 0;
    }
    return bytes;
  }

  static std::vector<Strided> Reads(const Outcome& outcome) {
    for (const Touched& touched : outcome.touched) {
      if (touched.kind.mode == AccessKind::Mode::kRead) return touched.regions;
    }
    return {};
  }
  uint64_t input() const { return reinterpret_cast<uintptr_t>(in_.data()); }

  static constexpr uint32_t kThreads = 48;
  TestDevice device_;
  std::span<uint8_t> in_ = device_.Allocate<uint8_t>(16 * kThreads);
  std::span<uint8_t> out_ = device_.Allocate<uint8_t>(16 * kThreads);
};

TEST_P(Copies, MoveSixteenBytes) {
  const Outcome outcome = Run("cp.async.cg.shared.global.L2::128B [to], [from], 16;");
  EXPECT_THAT(out_, ElementsAreArray(in_));
  EXPECT_THAT(Reads(outcome), ElementsAre(Strided{input(), 16 * kThreads}));
}

TEST_P(Copies, MoveFourOrEightBytes) {
  for (const uint32_t size : {4, 8}) {
    const Outcome outcome = Run("cp.async.ca.shared::cta.global.L2::cache_hint [to], [from], " +
                                std::to_string(size) + ", result;");
    EXPECT_THAT(out_, ElementsAreArray(Expected(size, [](int) { return 16; })));
    EXPECT_THAT(Reads(outcome), ElementsAre(Strided{input(), size, {kThreads, 1}, {16, 0}}));
  }
}

TEST_P(Copies, FillWhatAShortSourceLacksWithZeros) {
  Run("rem.u32 n, t, 17; cp.async.cg.shared.global [to], [from], 16, n;");
  EXPECT_THAT(out_, ElementsAreArray(Expected(16, [](int t) { return t % 17; })));
  const Outcome outcome = Run("cp.async.cg.shared.global [to], [from], 16, 5;");
  EXPECT_THAT(Reads(outcome), ElementsAre(Strided{input(), 5, {kThreads, 1}, {16, 0}}));
}

TEST_P(Copies, LeaveAnIgnoredSourceAlone) {
  for (const std::string last : {"p", "n"}) {
    const Outcome outcome =
        Run("setp.ge.u32 p, t, 5; selp.u32 n, 0, 16, p; @p mov.u64 from, 3;"
            "cp.async.cg.shared.global [to], [from], 16, " +
            last + ";");
    EXPECT_THAT(out_, ElementsAreArray(Expected(16, [](int t) { return t < 5 ? 16 : 0; })));
    EXPECT_THAT(Reads(outcome), ElementsAre(Strided{input(), 80}));
    EXPECT_THAT(outcome.strays, IsEmpty());
  }
}

TEST_P(Copies, NoteStraysOnBothSides) {
  const Outcome read = Run("cp.async.cg.shared.global [to], [from + 16], 16;");
  ASSERT_EQ(read.strays.size(), 1U);
  EXPECT_EQ(read.strays[0].address, input() + in_.size());
  const Outcome written = Run("cp.async.cg.shared.global [to + 512], [from], 16;");
  ASSERT_EQ(written.strays.size(), 1U);
  EXPECT_EQ(written.strays[0].space, ptx::Space::kShared);
  EXPECT_TRUE(written.strays[0].writes);
}

TEST_P(Copies, LetOtherWarpsReadFirst) {
  // Thread 40 reads what thread 0 is about to overwrite, with no barrier between.
  Run("bar.sync 0; ld.shared.b32 n, [tile]; cp.async.ca.shared.global [to], [from], 4;"
      "st.shared.b32 [to + 4], n;");
  EXPECT_EQ(out_[40 * 16 + 4], 0xff);
  EXPECT_EQ(out_[4], 0xff);
}

TEST_P(Copies, StopAtWhatIsUndefined) {
  EXPECT_THAT(Run("cp.async.ca.shared.global [to], [from], 4, 8;").reason, HasSubstr("larger"));
  EXPECT_THAT(Run("cp.async.ca.shared.global [to], [from], 12;").reason,
              HasSubstr("`cp.async.ca.shared.global`"));
  EXPECT_EQ(Run("cp.async.ca.shared.global [to], [from + 4], 8;").ending, Ending::kMisaligned);
}

INSTANTIATE_TEST_SUITE_P(All, Copies, testing::ValuesIn(UsableSimds()));

}  // namespace
}  // namespace racecheck::execute
