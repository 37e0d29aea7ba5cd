#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "checker/schedule/collectives.h"
#include "checker/schedule/hangs.h"
#include "checker/schedule/scheduler.h"
#include "checker/schedule/signals.h"
#include "checker/schedule/watermark_finder.h"

namespace racecheck::checker {
namespace {

class ScheduleTest : public ::testing::Test, public StepListener {
 protected:
  void OnStep(const Step& step) override {
    if (step.task != nullptr) heard_ += catalog_.site(step.task->op.site).name;
  }

  Shared<Node> Submit(const char* name, const std::vector<Dependency>& after = {},
                      Node* placeholder = nullptr, SlotClaim* queue = nullptr) {
    const Task task{.op = {.site = catalog_.Intern(Site{name})}};
    return scheduler_.Submit({&task, queue, 0, after}, placeholder);
  }

  static Dependency After(const Shared<Node>& node, Via via = Via::kAfter) {
    return {node.get(), via};
  }

  Catalog catalog_;
  Order order_{Tuning()};
  Scheduler scheduler_{order_, *this, /*processes=*/1, /*in_step=*/false};
  RendezvousTotals totals_;
  std::string heard_;  // The names of the tasks that have run.
};

// The example in scheduler.h.
TEST_F(ScheduleTest, HoldsAStepUntilWhatItWaitsForIsRead) {
  const Shared<Node> a = scheduler_.Placeholder();
  const Shared<Node> b = Submit("b", {After(a)});
  const Shared<Node> c = Submit("c", {After(b, Via::kQueue)});
  EXPECT_EQ(heard_, "");
  EXPECT_EQ(scheduler_.held_by(0), 2);
  Submit("a", {}, a.get());
  EXPECT_EQ(heard_, "abc");
  EXPECT_TRUE(order_.Precedes(a->point.stamp));
  EXPECT_TRUE(scheduler_.held().empty());
  EXPECT_EQ(scheduler_.unblocked(), std::vector<uint32_t>{0});
}

TEST_F(ScheduleTest, AGateBlocksButOrdersNothing) {
  const Shared<Node> a = scheduler_.Placeholder();
  const Shared<Node> b = Submit("b", {After(a, Via::kGate)});
  Submit("a", {}, a.get());
  EXPECT_EQ(heard_, "ab");
  EXPECT_FALSE(order_.Precedes(a->point.stamp));
}

TEST_F(ScheduleTest, BlamesACycleAndNotWhatIsBehindIt) {
  const Shared<Node> a = scheduler_.Placeholder();
  const Shared<Node> b = Submit("b", {After(a)});
  Submit("a", {After(b)}, a.get());
  Submit("c", {After(b)});
  const std::vector<Hang> hangs = FindDeadlocks(scheduler_, catalog_, /*trace_is_complete=*/false);
  ASSERT_EQ(hangs.size(), 1);
  EXPECT_EQ(hangs[0].details, (std::vector<std::string>{"`a` waits for `b`", "`b` waits for `a`"}));

  scheduler_.Drop(*a, 0);
  scheduler_.RunReady();
  EXPECT_EQ(heard_, "abc");
}

// The example in signals.h.
TEST_F(ScheduleTest, AnAwaitRunsAtItsCountAndASurplusPostSpoilsTheReading) {
  Signals signals(scheduler_, totals_);
  const Signals::Match match = signals.Wait({.key = "k", .count = 2});
  Submit("w", {After(match.posted, Via::kSignal)});
  signals.Post("k", 0, Submit("a"));
  signals.Post("k", 1, Submit("x"));
  signals.Post("k", 0, Submit("b"));
  EXPECT_EQ(heard_, "axbw");
  EXPECT_FALSE(totals_.assumption_failed);
  signals.Post("k", 0, Submit("c"));
  EXPECT_TRUE(totals_.assumption_failed);
}

TEST_F(ScheduleTest, KnownTotalsShowAnAwaitToBeAmbiguousBeforeAnyPost) {
  totals_.stage = RendezvousTotals::Stage::kKnown;
  totals_.posts["k"][0] = 3;
  const Signals::Match match = Signals(scheduler_, totals_).Wait({.key = "k", .count = 2});
  EXPECT_TRUE(match.ambiguous);
  EXPECT_FALSE(match.posted);
}

TEST_F(ScheduleTest, PairsCollectivesByPositionAndNamesTheFirstMismatch) {
  Collectives collectives(scheduler_, totals_);
  const auto all_reduce = [&](uint32_t rank, uint64_t count) {
    return collectives.Enter(
        {.kind = 1, .communicator = "c", .ranks = 2, .rank = rank, .count = count}, {}, Submit(""));
  };
  const Shared<Node> first = all_reduce(0, 4);
  const Shared<Node> second = all_reduce(0, 4);
  EXPECT_EQ(all_reduce(1, 4).get(), first.get());
  EXPECT_TRUE(first->done());
  EXPECT_FALSE(second->done());
  all_reduce(1, 8);
  const std::vector<Hang> mismatches = collectives.FindMismatches();
  ASSERT_EQ(mismatches.size(), 1);
  EXPECT_EQ(mismatches[0].subject, "ranks first diverge at collective 2 on `c`, in count");
}

TEST_F(ScheduleTest, TheWatermarkIsWhatEveryHostThreadHasWaitedFor) {
  SlotClaim stream;
  const Shared<Node> early = Submit("", {}, nullptr, &stream);
  const Shared<Node> late = Submit("", {After(early)}, nullptr, &stream);
  const std::vector<QueueState> hosts = {{.last = Submit("", {After(late)}), .is_root = true},
                                         {.last = Submit("", {After(early)}), .is_root = true}};
  const auto reached = [&](bool has_free_ops) {
    WatermarkFinder finder(1);
    finder.AddUnreadOps(0, hosts, /*rooted=*/true, has_free_ops);
    Watermarks watermarks{.by_process = {{}}};
    finder.Raise(watermarks);
    return watermarks.job.point.Reached(early->point.stamp.slot);
  };
  EXPECT_EQ(reached(/*has_free_ops=*/false), early->point.stamp.time);
  EXPECT_EQ(reached(/*has_free_ops=*/true), kNoTime);
}

}  // namespace
}  // namespace racecheck::checker
