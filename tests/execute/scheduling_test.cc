// Which threads run when: divergence, barriers, polling and the budget.
#include <functional>

#include "tests/execute/kernel_test.h"

namespace racecheck::execute {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

using DivergenceTest = KernelTest;

TEST_F(DivergenceTest, SidesOfABranchRunApartAndJoin) {
  const std::string text = Kernel(R"(
    and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 0;
    @%p0 bra EVEN;
    activemask.b32 %r2;
    bra JOIN;
  EVEN:
    activemask.b32 %r2;
  JOIN:
    activemask.b32 %r3;
    st.global.u32 [%data], %r3; mov.u32 %r0, %r2;)");
  EXPECT_EQ(Results(text, Shape(1, 32)),
            ForThreads(32, [](uint32_t t) { return 0x55555555U << t % 2; }));
  EXPECT_EQ(data_[0], 0xffffffff);
}

TEST_F(DivergenceTest, EachLaneLeavesNestedLoopsInItsOwnTime) {
  const std::string text = Kernel(R"(
    mov.u32 %r1, 0;
  OUTER:
    setp.ge.u32 %p0, %r1, %t; @%p0 bra DONE;
    rem.u32 %r2, %r1, 3;
  INNER:
    add.u32 %r0, %r0, %r1; setp.ne.u32 %p1, %r2, 0; sub.u32 %r2, %r2, 1; @%p1 bra INNER;
    add.u32 %r1, %r1, 1; bra OUTER;
  DONE:)");
  EXPECT_EQ(Results(text, Shape(1, 45)), ForThreads(45, [](uint32_t t) {
              uint32_t sum = 0;
              for (uint32_t i = 0; i < t; ++i) sum += i * (i % 3 + 1);
              return sum;
            }));
}

// Registers that are written once are worked out for all blocks, or share the slot of their source.
TEST_F(DivergenceTest, ACopyKeepsItsValueWhileItsSourceChanges) {
  const std::string text = Kernel(R"(
    add.u32 %r1, %t, 3; mov.u32 %r2, %r1; mov.u32 %r3, %id; mov.u32 %r4, %r3;
    mov.u32 %r5, 1; mov.u32 %r6, %r5; add.u32 %r5, %r5, %r4;
    mad.lo.u32 %r0, %r2, 1000, %r5; mad.lo.u32 %r0, %r6, 100000, %r0;)");
  LaunchConfig config = Shape(3, 40);
  config.resident_blocks = 1;
  EXPECT_EQ(Results(text, config),
            ForThreads(120, [](uint32_t id) { return 100'001 + 1000 * (id % 40 + 3) + id; }));
}

TEST_F(DivergenceTest, AnIndexedBranchScattersLanes) {
  const std::string text = Kernel(R"(
    TABLE: .branchtargets TWO, ZERO, ONE;
    brx.idx %t, TABLE;
  ZERO: add.u32 %r0, %r0, 100;
  ONE: add.u32 %r0, %r0, 10;
  TWO: add.u32 %r0, %r0, 1;)");
  EXPECT_EQ(Results(text, Shape(1, 3)), (std::vector<uint32_t>{1, 111, 11}));
  const Outcome beyond = Run(text, Shape(1, 4));
  EXPECT_EQ(beyond.ending, Ending::kTrapped);
  EXPECT_EQ(beyond.stopped_at.thread[0], 3);
}

TEST_F(DivergenceTest, ShufflesMeetFromBothSidesOfABranch) {
  const std::string text = Kernel(R"(
    setp.lt.u32 %p0, %t, 16; @%p0 bra LOW;
    add.u32 %r1, %t, 200; shfl.sync.bfly.b32 %r0, %r1, 16, 31, -1;
    bra JOIN;
  LOW:
    add.u32 %r2, %t, 100; shfl.sync.bfly.b32 %r0, %r2, 16, 31, -1;
  JOIN:)");
  EXPECT_EQ(Results(text, Shape(1, 32)),
            ForThreads(32, [](uint32_t t) { return (t ^ 16) + (t < 16 ? 200 : 100); }));
}

TEST_F(DivergenceTest, LanesAtALaterShuffleWaitForThoseThatMeetFirst) {
  const std::string text = Kernel(R"(
    mov.u32 %r1, 0;
    setp.ge.u32 %p0, %t, 16; @%p0 bra JOIN;
    setp.lt.u32 %p0, %t, 8; @%p0 bra LOW;
    shfl.sync.bfly.b32 %r1, %t, 8, 31, 0xffff;
    bra JOIN;
  LOW:
    shfl.sync.bfly.b32 %r1, %t, 8, 31, 0xffff;
  JOIN:
    add.u32 %r1, %r1, 100; shfl.sync.bfly.b32 %r0, %r1, 16, 31, -1;)");
  EXPECT_EQ(Results(text, Shape(1, 32)),
            ForThreads(32, [](uint32_t t) { return t < 16 ? 100 : 100 + (t ^ 24); }));
}

TEST_F(DivergenceTest, AVoteLeavesOutLanesThatHaveExited) {
  const std::string text = Kernel(R"(
    setp.lt.u32 %p0, %t, 20; @!%p0 bra LEAVE;
    vote.sync.ballot.b32 %r0, %p0, -1; bra STAY;
  LEAVE: exit;
  STAY:)");
  EXPECT_EQ(Results(text, Shape(1, 32)),
            ForThreads(32, [](uint32_t t) { return t < 20 ? 0xfffff : 0; }));
}

using BarrierTest = KernelTest;

TEST_F(BarrierTest, WaitsForTheWarpsThatAreLeft) {
  const std::string text = Kernel(R"(
    .shared .u32 cells[96];
    setp.ge.u32 %p0, %t, 70; @%p0 exit;
    mov.u32 %r1, cells; mad.lo.u32 %r2, %t, 4, %r1; st.shared.u32 [%r2], %id;
    bar.sync 0;
    mad.lo.s32 %r2, %t, -4, %r1; ld.shared.u32 %r0, [%r2+276];)");
  EXPECT_EQ(Results(text, Shape(2, 160)), ForThreads(320, [](uint32_t id) {
              return id % 160 < 70 ? id / 160 * 160 + 69 - id % 160 : 0;
            }));
}

TEST_F(BarrierTest, ReducesOverTheBlock) {
  const std::string text = Kernel(R"(
    setp.lt.u32 %p0, %t, 50;
    bar.red.popc.u32 %r0, 0, !%p0;
    bar.red.and.pred %p1, 1, %p0; @%p1 add.u32 %r0, %r0, 1000;
    bar.red.or.pred %p1, 1, %p0; @%p1 add.u32 %r0, %r0, 2000;)");
  EXPECT_THAT(Results(text, Shape(1, 96)), Each(2046));
  EXPECT_THAT(Results(text, Shape(1, 40)), Each(3000));
}

// Warp 2 hands warp 0 five values, one at a time, while warp 1 waits at another barrier.
TEST_F(BarrierTest, NamedOnesPairAProducerWithAConsumer) {
  const std::string text = Kernel(R"(
    .shared .u32 cell;
    shr.u32 %r1, %t, 5; mov.u32 %r2, 1;
    setp.eq.u32 %p0, %r1, 1; @%p0 bra DONE;
    setp.eq.u32 %p0, %r1, 2;
  ROUND:
    @%p0 bra PRODUCE;
    bar.arrive 1, 64; bar.sync 2, 64;
    ld.shared.u32 %r3, [cell]; mad.lo.u32 %r0, %r0, 10, %r3;
    bra NEXT;
  PRODUCE:
    bar.sync 1, 64; st.shared.u32 [cell], %r2; bar.arrive 2, 64;
  NEXT:
    add.u32 %r2, %r2, 1; setp.le.u32 %p1, %r2, 5; @%p1 bra ROUND;
  DONE:
    bar.sync 0;)");
  EXPECT_EQ(Results(text, Shape(1, 96)),
            ForThreads(96, [](uint32_t t) { return t < 32 ? 12345 : 0; }));
}

TEST_F(BarrierTest, WarpsAtDifferentOnesWaitInVain) {
  const Outcome outcome = Run(Kernel("shr.u32 %r1, %t, 5; bar.sync %r1;"), Shape(1, 64));
  EXPECT_EQ(outcome.ending, Ending::kWaitedInVain);
  EXPECT_THAT(outcome.reason, HasSubstr("barriers"));
}

using PollingTest = KernelTest;

TEST_F(PollingTest, LanesOfAWarpTakeALockInTurn) {
  for (const std::string place :
       {"mov.u64 %rd0, %data;", ".shared .u32 lock[2]; cvta.shared.u64 %rd0, lock;"}) {
    std::vector<uint32_t> tickets = Results(Kernel(place + R"(
    RETRY:
      atom.acquire.gpu.cas.b32 %r1, [%rd0], 0, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra RETRY;
      ld.u32 %r0, [%rd0+4]; add.u32 %r1, %r0, 1; st.u32 [%rd0+4], %r1;
      st.release.gpu.u32 [%rd0], 0;)"),
                                            Shape(1, 96));
    std::ranges::sort(tickets);
    EXPECT_EQ(tickets, ForThreads(96, std::identity())) << place;
  }
}

// Each block counts itself in, waits for all six, and reads what the next one wrote before.
std::string GridBarrier(const std::string& counter) {
  return counter + R"(
    mad.wide.u32 %rd1, %id, 4, %data; st.global.u32 [%rd1+4], %id;
    bar.sync 0;
    setp.ne.u32 %p0, %t, 0; @%p0 bra PASSED;
    red.release.gpu.add.u32 [%rd0], 1;
  POLL:
    ld.acquire.gpu.u32 %r1, [%rd0]; setp.lt.u32 %p0, %r1, 6; @%p0 bra POLL;
  PASSED:
    bar.sync 0;
    add.u32 %r1, %id, 64; rem.u32 %r1, %r1, 384; mad.wide.u32 %rd1, %r1, 4, %data;
    ld.global.u32 %r0, [%rd1+4];)";
}

TEST_F(PollingTest, ACooperativeLaunchPassesItsGridBarrier) {
  LaunchConfig config = Shape(6, 64);
  config.is_cooperative = true;
  const std::string text = Kernel(
      GridBarrier("mov.u32 %r1, %envreg2; mov.u32 %r2, %envreg1; mov.b64 %rd0, {%r1, %r2};"));
  EXPECT_EQ(Results(text, config), ForThreads(384, [](uint32_t id) { return (id + 64) % 384; }));
  // The barrier's own memory is none of the program's.
  for (const Touched& touched : Run(text, config).touched)
    EXPECT_EQ(touched.kind.strength, AccessKind::Strength::kWeak);
}

TEST_F(PollingTest, AnyOtherGridBarrierNeedsAllBlocksResident) {
  const std::string text = Kernel(GridBarrier("mov.u64 %rd0, %data;"));
  LaunchConfig config = Shape(6, 64);
  config.resident_blocks = 6;
  EXPECT_EQ(Results(text, config), ForThreads(384, [](uint32_t id) { return (id + 64) % 384; }));
  data_[0] = 0;
  config.resident_blocks = 5;
  EXPECT_EQ(Run(text, config).ending, Ending::kWaitedInVain);
  EXPECT_EQ(data_[0], 5);
}

constexpr std::string_view kTwoWaits = R"(
  FIRST:
    ld.volatile.global.u32 %r1, [%data]; setp.eq.u32 %p0, %r1, 0; @%p0 bra FIRST;
    st.global.u32 [%own], %r1;
  SECOND:
    .loc 1 77 0
    ld.acquire.sys.global.u32 %r0, [%data+4]; setp.eq.u32 %p0, %r0, 0; @%p0 bra SECOND;)";

TEST_F(PollingTest, ALaunchIsSuspendedUntilItsValuesCome) {
  LaunchConfig config = Shape(1, 64);
  config.budget = 1000;  // Polling is free.
  Launch launch(device_.Decode(Kernel(kTwoWaits)), config, device_);
  launch.Resume();
  EXPECT_EQ(launch.Resume(), Launch::State::kWaiting);
  EXPECT_EQ(out_[63], 0);
  data_[0] = 7;
  // A last chance ends with the first news, since the next value may be on its way.
  EXPECT_EQ(launch.Resume(/*last_chance=*/true), Launch::State::kAdvanced);
  EXPECT_EQ(out_[63], 7);
  EXPECT_EQ(launch.Resume(), Launch::State::kWaiting);
  data_[1] = 9;
  ASSERT_EQ(launch.Resume(), Launch::State::kEnded);
  EXPECT_EQ(launch.outcome().ending, Ending::kFinished);
  EXPECT_THAT(out_.first(64), Each(9));
}

TEST_F(PollingTest, AWaitInVainNamesItsLine) {
  data_[0] = 1;
  const Outcome outcome = Run(Kernel(kTwoWaits, ".file 1 \"flags.cu\"\n"), Shape(1, 1));
  EXPECT_EQ(outcome.ending, Ending::kWaitedInVain);
  EXPECT_EQ(outcome.stopped_at.file, "flags.cu");
  EXPECT_EQ(outcome.stopped_at.line, 77);
  EXPECT_THAT(outcome.touched, IsEmpty());
}

TEST_F(PollingTest, AWaitThatGivesUpByItselfFinishes) {
  const std::string text = Kernel(R"(
  POLL:
    add.u32 %r0, %r0, 1; ld.volatile.global.u32 %r1, [%data]; add.u32 %r1, %r1, %r0;
    setp.lt.u32 %p0, %r1, 5000; @%p0 bra POLL;)");
  EXPECT_THAT(Results(text, Shape(1, 2)), Each(5000));
}

TEST_F(PollingTest, AWaitWithATimeLimitReachesItOnlyInItsLastChance) {
  const std::string text = Kernel(R"(
    mov.u64 %rd0, %globaltimer; add.u64 %rd0, %rd0, 10000000000;
  POLL:
    ld.volatile.global.u32 %r1, [%data];
    mov.u64 %rd1, %globaltimer; setp.lt.u64 %p0, %rd1, %rd0; @%p0 bra POLL;)");
  Launch launch(device_.Decode(text), Shape(1, 1), device_);
  launch.Resume();
  for (int i = 0; i < 10; ++i) ASSERT_EQ(launch.Resume(), Launch::State::kWaiting);
  ASSERT_EQ(launch.Resume(/*last_chance=*/true), Launch::State::kEnded);
  EXPECT_EQ(launch.outcome().ending, Ending::kFinished) << launch.outcome().reason;
}

TEST_F(PollingTest, PollingInVainIsNoProgress) {
  EXPECT_EQ(Run(Kernel(kTwoWaits), Shape(1, 1)).ending, Ending::kWaitedInVain);
  EXPECT_EQ(device_.progress_notes, 0);
  Run(Kernel("AGAIN: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 1000000; @%p0 bra AGAIN;"),
      Shape(1, 1));
  EXPECT_GT(device_.progress_notes, 0);
}

using BudgetTest = KernelTest;

TEST_F(BudgetTest, EndsALoopThatNeverDoes) {
  LaunchConfig config = Shape(1, 32);
  config.budget = 100'000;
  const Outcome outcome = Run(Kernel("AGAIN: add.u32 %r0, %r0, 1; bra AGAIN;"), config);
  EXPECT_EQ(outcome.ending, Ending::kTooCostly);
  EXPECT_LT(outcome.steps, 3 * config.budget);
}

TEST_F(BudgetTest, AllowsExactlyWhatALaunchTakes) {
  LaunchConfig config = Shape(8, 64);
  config.budget = Run(Kernel(""), config).steps;
  EXPECT_EQ(Run(Kernel(""), config).ending, Ending::kFinished);
  --config.budget;
  EXPECT_EQ(Run(Kernel(""), config).ending, Ending::kTooCostly);
}

TEST_F(BudgetTest, GivesUpEarlyOnAGridThatCannotFit) {
  LaunchConfig config = Shape(1 << 30, 32);
  config.budget = 1'000'000;
  const Outcome outcome = Run(Kernel("exit;"), config);
  EXPECT_EQ(outcome.ending, Ending::kTooCostly);
  EXPECT_LT(outcome.steps, config.budget / 10);
}

}  // namespace
}  // namespace racecheck::execute
