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

// The elements are followed by two words for each block, and then by a counter and a sum.
class LargeLaunch : public RaceBench {
 protected:
  static constexpr uint32_t kThreads = 128;

  // Each thread adds 1 to the element that lies `stride` after the one before, at line 1 and
  // line 2. The rest of the kernel has `x` at the block's words and `in` at the counter.
  void Launch(uint32_t bytes, uint32_t element_bytes, uint32_t stride, const std::string& rest) {
    const uint32_t count = bytes / element_bytes;
    const uint32_t blocks = count / threads_;
    Shape(blocks, 1);
    config_.block[0] = threads_;
    config_.resident_blocks = 8;
    config_.host_threads = 2;
    config_.budget = UINT64_MAX;
    const size_t before = peak_bytes = live_bytes.load();
    out_ = device_.Allocate<uint32_t>(bytes / sizeof(uint32_t) + size_t{2} * blocks + 2);
    const std::string type = ".global.u" + std::to_string(8 * element_bytes);
    Run("mov.u32 i, %ntid.x; mad.lo.u32 i, block, i, t; mul.lo.u32 b, i, " +
        std::to_string(stride) + "; and.b32 b, b, " + std::to_string(count - 1) +
        "; mad.wide.u32 y, b, " + std::to_string(element_bytes) + ", out;" +
        At(1, "ld" + type + " a, [y];") + "add.u32 a, a, 1;" + At(2, "st" + type + " [y], a;") +
        "add.u64 in, out, " + std::to_string(bytes) +
        "; mad.wide.u32 x, block, 8, in; mad.wide.u32 in, " + std::to_string(blocks) + ", 8, in;" +
        rest);
    EXPECT_EQ(outcome_.ending, Ending::kFinished) << outcome_.reason;
    EXPECT_TRUE(outcome_.strays.empty());
    const size_t touched = bytes + size_t{words_of_a_block_} * sizeof(uint32_t) * blocks;
    const size_t limit = 4 * touched + (64 << 20);
    EXPECT_LT(peak_bytes - before, limit);
    RecordProperty("peak_mib", static_cast<int>((peak_bytes - before) >> 20));
    RecordProperty("limit_mib", static_cast<int>(limit >> 20));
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

  uint32_t threads_ = kThreads;
  uint32_t words_of_a_block_ = 0;  // Those that count towards the limit.
};

// The parameter is the number of a block's threads, each of which has one byte.
class TinyBlocks : public LargeLaunch, public testing::WithParamInterface<uint32_t> {
 protected:
  static constexpr int kBlocks = 1 << 19;

  TinyBlocks() { threads_ = GetParam(); }

  void LaunchWith(const std::string& rest) { Launch(kBlocks * threads_, 1, 1, rest); }
};

// All blocks use one word, and are so many that the oldest entries of its lists become groups.
class LongLists : public LargeLaunch {
 protected:
  static constexpr int kBlocks = 1 << 17;

  LongLists() { threads_ = 1; }

  // Each block does `each`, fences unless it is `unfenced`, and takes a ticket.
  void LaunchWith(const std::string& each, const std::string& last, int unfenced = kBlocks) {
    Launch(kBlocks, 1, 1,
           each + "setp.ne.u32 p, block, " + std::to_string(unfenced) +
               "; @p membar.gl; atom.global.add.u32 a, [in], 1;" +
               If("a", kBlocks - 1, "membar.gl;" + last));
  }

  inline static const std::string adds_ = At(6, "red.global.add.u32 [in + 4], 1;");
  inline static const std::string reads_ = At(7, "ld.global.u32 a, [in + 4];");
  inline static const std::string writes_ = At(8, "st.global.u32 [in + 4], 9;");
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

TEST_P(TinyBlocks, EachFencesAndCounts) {
  LaunchWith(If("t", 0, "membar.gl; atom.global.add.u32 a, [in], 1;"));
  EXPECT_EQ(Verdict(), "none");
}

TEST_P(TinyBlocks, TheLastReadsAllResultsAndResetsTheCounter) {
  words_of_a_block_ = 1;
  LaunchWith(LastBlock("membar.gl;", reads_first_ + "st.global.u32 [in], 0;"));
  EXPECT_EQ(Verdict(), "none");
}

TEST_P(TinyBlocks, EachFollowsTheFlagOfTheOneBefore) {
  words_of_a_block_ = 1;
  const std::string follows =
      "{ setp.eq.u32 p, block, 0; @p bra first;" + Awaits("x + -4") + reads_first_ + "first: }";
  LaunchWith(If("t", 0, follows) + SetsItsFlag());
  EXPECT_EQ(Verdict(), "none");
}

INSTANTIATE_TEST_SUITE_P(Threads, TinyBlocks, testing::Values(1, 32),
                         testing::PrintToStringParamName());

TEST_F(LongLists, TheLastBlockFollowsEachAddition) {
  LaunchWith(adds_, reads_);
  EXPECT_EQ(Verdict(), "none");
}

TEST_F(LongLists, AnEarlyAdditionThatWasNotFencedRaces) {
  LaunchWith(adds_, reads_, /*unfenced=*/7);
  ASSERT_EQ(Verdict(), "6-7");
  EXPECT_EQ(outcome_.hazards[0].sides[0].at.block[0], 7U);
}

TEST_F(LongLists, AnEarlyReadThatWasNotFencedRaces) {
  LaunchWith(reads_, writes_, /*unfenced=*/7);
  ASSERT_EQ(Verdict(), "7-8");
  EXPECT_EQ(outcome_.hazards[0].sides[0].at.block[0], 7U);
}

// Block 8 has read the word after block 7 updated it, but a group does not keep that order.
TEST_F(LongLists, AnUpdateThatMayHaveBeenObservedGivesNoFalseRace) {
  const std::string observes = If("block", 8, "ld.relaxed.gpu.global.u32 a, [in + 4];");
  LaunchWith(At(6, "red.global.xor.b32 [in + 4], 1;") + observes, reads_, /*unfenced=*/7);
  EXPECT_EQ(Verdict(), "none, incomplete");
}

TEST_F(LongLists, ResultsThatTheLastBlockHasReadStillRaceWithAnotherBlock) {
  words_of_a_block_ = 1;
  constexpr int kMany = 4 * kBlocks;
  // The last block of the grid takes no ticket, and overwrites the result of the one in the middle.
  Launch(kMany, 1, 1,
         If("block", kMany - 1,
            At(9, "st.global.u32 [x + -" + std::to_string(4 * kMany) + "], 1;") + "exit;") +
             At(3, "st.global.u32 [x], block;") + "membar.gl; atom.global.add.u32 a, [in], 1;" +
             If("a", kMany - 2,
                "membar.gl; mov.u32 b, block; each: sub.u64 x, x, 8;" +
                    At(4, "ld.global.u32 a, [x];") +
                    "sub.u32 b, b, 1; setp.ne.u32 p, b, 0; @p bra each;"));
  EXPECT_EQ(Verdict(), "3-9 4-9");
}

TEST_F(LongLists, ScatteredStoresOfSingleThreadsAreBlurredAtLast) {
  words_of_a_block_ = 1;
  Launch(4 * kBlocks, 1, 40507, LastBlock("membar.gl;", reads_first_));
  EXPECT_EQ(Verdict(), "none, incomplete");
}

}  // namespace
}  // namespace racecheck::execute
