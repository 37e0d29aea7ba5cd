// A launch takes less than four times the memory that it touches, and 64 MiB.
#include <malloc.h>

#include <atomic>
#include <cstdlib>

#include "tests/execute/races/race_bench.h"

namespace {

std::atomic<size_t> live_bytes = 0;
std::atomic<size_t> peak_bytes = 0;

}  // namespace

[[gnu::noinline]] void* operator new(size_t size) {
  void* block = std::malloc(size);
  if (block == nullptr) std::abort();
  const size_t live = live_bytes += malloc_usable_size(block);
  if (live > peak_bytes) peak_bytes = live;
  return block;
}

[[gnu::noinline]] void operator delete(void* block) noexcept {
  live_bytes -= malloc_usable_size(block);
  std::free(block);
}

void operator delete(void* block, size_t) noexcept { operator delete(block); }

namespace racecheck::execute {
namespace {

// The elements are followed by two words for each block, and then by a counter.
class LargeLaunch : public RaceBench {
 protected:
  static constexpr uint32_t kThreads = 128;

  // Each thread adds 1 to the element that lies `stride` after the one before, at line 1 and
  // line 2. The rest of the kernel has `x` at the block's words and `in` at the counter.
  void Launch(uint32_t bytes, uint32_t element_bytes, uint32_t stride, const std::string& rest) {
    const uint32_t count = bytes / element_bytes;
    const uint32_t blocks = count / kThreads;
    Shape(blocks, kThreads / 32);
    config_.resident_blocks = 8;
    config_.host_threads = 2;
    config_.budget = UINT64_MAX;
    const size_t before = peak_bytes = live_bytes.load();
    out_ = device_.Allocate<uint32_t>(bytes / sizeof(uint32_t) + size_t{2} * blocks + 1);
    const std::string type = ".global.u" + std::to_string(8 * element_bytes);
    Run("mad.lo.u32 i, block, 128, t; mul.lo.u32 b, i, " + std::to_string(stride) +
        "; and.b32 b, b, " + std::to_string(count - 1) + "; mad.wide.u32 y, b, " +
        std::to_string(element_bytes) + ", out;" + At(1, "ld" + type + " a, [y];") +
        "add.u32 a, a, 1;" + At(2, "st" + type + " [y], a;") + "add.u64 in, out, " +
        std::to_string(bytes) + "; mad.wide.u32 x, block, 8, in; mad.wide.u32 in, " +
        std::to_string(blocks) + ", 8, in;" + rest);
    EXPECT_EQ(outcome_.ending, Ending::kFinished) << outcome_.reason;
    EXPECT_TRUE(outcome_.strays.empty());
    EXPECT_LT(peak_bytes - before, size_t{4} * bytes + (64 << 20));
  }

  // Each block leaves a result and takes a ticket. The last reads all results, and then does that.
  static std::string LastBlock(const std::string& fence, const std::string& then = "") {
    return barrier_ +
           If("t", 0,
              At(3, "st.global.u32 [x], block;") + fence +
                  "atom.global.add.u32 a, [in], 1; add.u32 a, a, 1; mov.u32 b, %nctaid.x;" +
                  If("a", "b",
                     "membar.gl; mov.u64 y, x; each:" + At(4, "ld.global.u32 a, [y];") +
                         "sub.u64 y, y, 8; sub.u32 b, b, 1; setp.ne.u32 p, b, 0; @p bra each;" +
                         then));
  }
  static std::string SetsItsFlag() {
    return barrier_ + If("t", 0, "st.release.gpu.global.u32 [x + 4], 1;");
  }
  static std::string Awaits(const std::string& flag) {
    return "{ poll: ld.acquire.gpu.global.u32 a, [" + flag +
           "]; setp.eq.u32 p, a, 0; @p bra poll; }";
  }

  std::string Verdict() const { return Pairs() + (outcome_.may_hide_races ? ", incomplete" : ""); }

  inline static const std::string reads_first_ = At(5, "ld.global.u8 a, [out];");
};

TEST_F(LargeLaunch, TheRacesOfScatteredBytesAreFound) {
  constexpr uint32_t kBytes = 1 << 23;
  Launch(kBytes, 1, 4099,
         If("i", kBytes - 1,
            At(3, "st.global.u8 [out], 5;") + At(4, "st.global.u8 [out + 4099], 1;")));
  EXPECT_EQ(Verdict(), "1-4 2-3");
}

TEST_F(LargeLaunch, EachBlockFencesAndCounts) {
  Launch(1 << 24, 1, 1, barrier_ + If("t", 0, "membar.gl; red.global.add.u32 [in], 1;"));
  EXPECT_EQ(Verdict(), "none");
}

TEST_F(LargeLaunch, TheLastBlockFollowsAllOthers) {
  Launch(1 << 25, 2, 1, "membar.gl;" + LastBlock("membar.gl;", reads_first_));
  EXPECT_EQ(Verdict(), "none");
}

TEST_F(LargeLaunch, TheLastBlockLacksOnlyWhatWasNotFenced) {
  Launch(1 << 24, 1, 1, "membar.gl;" + LastBlock("", reads_first_));
  ASSERT_EQ(Verdict(), "3-4");
  EXPECT_FALSE(outcome_.hazards[0].sides[0].at.is_any_block);
}

TEST_F(LargeLaunch, EachBlockFollowsTheFlagOfTheOneBefore) {
  const std::string follows =
      "{ setp.eq.u32 p, block, 0; @p bra first;" + Awaits("x + -4") + reads_first_ + "first: }";
  Launch(1 << 24, 1, 1, If("t", 0, follows) + SetsItsFlag());
  EXPECT_EQ(Verdict(), "none");
}

TEST_F(LargeLaunch, ABlockThatFollowsNoFlagRacesWithTheFirst) {
  constexpr int kLast = (1 << 24) / kThreads - 1;
  Launch(1 << 24, 1, 1, SetsItsFlag() + If("block", kLast, reads_first_));
  ASSERT_EQ(Verdict(), "2-5");
  EXPECT_EQ(outcome_.hazards[0].sides[0].at.block[0], 0U);
  EXPECT_EQ(outcome_.hazards[0].sides[1].at.block[0], kLast);
}

TEST_F(LargeLaunch, AFlagThatHasBeenForgottenGivesNoFalseRace) {
  constexpr int kLast = (1 << 24) / kThreads - 1;
  const std::string first_flag = "out + " + std::to_string((1 << 24) + 4);
  Launch(1 << 24, 1, 1, SetsItsFlag() + If("block", kLast, Awaits(first_flag) + reads_first_));
  EXPECT_EQ(Verdict(), "none, incomplete");
}

TEST_F(LargeLaunch, ScatteredBytesLeaveTheResultsOfBlocksExact) {
  Launch(1 << 21, 1, 4099, LastBlock("membar.gl;"));
  EXPECT_EQ(Verdict(), "none");
}

TEST_F(LargeLaunch, ScatteredBytesThatWerePublishedGiveNoFalseRace) {
  Launch(1 << 21, 1, 4099, LastBlock("membar.gl;", reads_first_));
  EXPECT_EQ(Verdict(), "none, incomplete");
}

TEST_F(LargeLaunch, ScatteredBytesThatWerePublishedRaceWithABlockThatHasSeenNoFlag) {
  constexpr int kLast = (1 << 21) / kThreads - 1;
  Launch(1 << 21, 1, 4099, If("block", kLast, reads_first_) + LastBlock("membar.gl;"));
  EXPECT_EQ(Verdict(), "2-5");
}

}  // namespace
}  // namespace racecheck::execute
