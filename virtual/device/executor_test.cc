#include "virtual/device/executor.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <string>
#include <thread>
#include <vector>

namespace racecheck::virtual_gpu {
namespace {

using Frontier = Executor::Frontier;
using Kind = Executor::Kind;
using Progress = Executor::Progress;
using Urgency = Executor::Urgency;

constexpr std::chrono::minutes kForEver(1);

class ExecutorTest : public testing::Test {
 protected:
  void Append(Frontier& stream, char letter) {
    executor_.Add(stream, held_, Kind::kNeverBlocks, [this, letter](Urgency) {
      order_ += letter;
      return Progress::kDone;
    });
  }

  void WaitFor(Frontier& stream, const std::atomic<bool>& flag) {
    executor_.Add(stream, held_, Kind::kMaySuspend, [&flag](Urgency urgency) {
      return flag || urgency != Urgency::kNone ? Progress::kDone : Progress::kSuspended;
    });
  }

  static inline Executor& executor_ = *new Executor;
  Frontier held_, one_, two_;
  std::string order_;
  std::atomic<bool> flag_ = false;
};

TEST_F(ExecutorTest, WorkRunsInOrderWhenItIsReleasedAndNotBefore) {
  Append(one_, 'a');
  executor_.Merge(two_, one_);
  Append(two_, 'b');
  EXPECT_EQ(order_, "");
  executor_.Release(held_);
  EXPECT_EQ(order_, "ab");
  EXPECT_TRUE(Executor::Finished(two_));
}

TEST_F(ExecutorTest, AnExitWaitsForWhatThePollerHasResumed) {
  std::atomic<bool> is_resumed = false;
  executor_.Add(one_, held_, Kind::kMaySuspend, [&](Urgency) {
    if (!flag_) return Progress::kSuspended;
    is_resumed = true;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    return Progress::kDone;
  });
  executor_.Release(held_);
  flag_ = true;
  while (!is_resumed) std::this_thread::yield();
  executor_.AwaitPoller();
  EXPECT_TRUE(Executor::Finished(one_));
}

TEST_F(ExecutorTest, ASuspendedTaskHoldsUpOnlyWhatFollowsIt) {
  WaitFor(one_, flag_);
  Append(one_, 'a');
  Append(two_, 'b');
  executor_.Release(held_);
  EXPECT_FALSE(executor_.WaitAtMost(one_, std::chrono::milliseconds(5)));
  EXPECT_EQ(order_, "b");
  flag_ = true;  // Nothing tells the executor.
  ASSERT_TRUE(executor_.WaitAtMost(one_, kForEver));
  EXPECT_EQ(order_, "ba");
}

TEST_F(ExecutorTest, OnlyAWaitThatTheFrontierFollowsIsAbandoned) {
  const std::atomic<bool> never = false;
  WaitFor(one_, flag_);
  Append(one_, 'a');
  WaitFor(two_, never);
  Append(two_, 'b');
  executor_.Release(held_);
  // It declines while the poller is at work.
  while (!executor_.AbandonIfStalled(two_)) std::this_thread::yield();
  EXPECT_EQ(order_, "b");
  flag_ = true;
  EXPECT_TRUE(executor_.WaitAtMost(one_, kForEver));
}

TEST_F(ExecutorTest, PatienceCountsFromWhenAWaitIsFirstInTheWay) {
  const std::chrono::milliseconds patience(5);
  WaitFor(one_, flag_);
  Append(one_, 'a');
  executor_.Release(held_);
  std::this_thread::sleep_for(2 * patience);
  EXPECT_FALSE(executor_.AbandonIfOverdue(two_, patience));
  EXPECT_FALSE(executor_.AbandonIfOverdue(one_, patience));
  EXPECT_FALSE(executor_.WaitIfBrief(one_));
  while (!executor_.AbandonIfOverdue(one_, patience)) std::this_thread::yield();
  EXPECT_EQ(order_, "a");
}

TEST_F(ExecutorTest, TasksThatAdvanceEachOtherAreNotStalled) {
  int turn = 0;
  for (Frontier* stream : {&one_, &two_}) {
    const int parity = stream == &one_ ? 1 : 0;
    executor_.Add(*stream, held_, Kind::kMaySuspend, [&turn, parity](Urgency) {
      if (turn >= 100) return Progress::kDone;
      if (turn % 2 != parity) return Progress::kSuspended;
      ++turn;
      return Progress::kAdvanced;
    });
  }
  executor_.Release(held_);
  EXPECT_TRUE(Executor::Finished(one_) && Executor::Finished(two_));
}

TEST_F(ExecutorTest, AnotherThreadsBriefWorkIsWaitedFor) {
  Append(one_, 'a');
  std::thread other([&] { executor_.Release(held_); });
  EXPECT_TRUE(executor_.WaitIfBrief(one_));
  EXPECT_EQ(order_, "a");
  other.join();
}

TEST_F(ExecutorTest, NothingIsAbandonedWhileATaskThatBlocksMayYetHelp) {
  std::atomic<bool> go_on = false;
  WaitFor(one_, flag_);
  executor_.Add(two_, held_, Kind::kMayBlock, [&](Urgency) {
    while (!go_on) std::this_thread::yield();
    flag_ = true;
    return Progress::kDone;
  });
  executor_.Release(held_);
  EXPECT_FALSE(executor_.AbandonIfStalled(one_));
  go_on = true;
  executor_.Merge(one_, two_);
  EXPECT_TRUE(executor_.WaitAtMost(one_, kForEver));
}

TEST_F(ExecutorTest, StreamsOfSeveralThreadsTakeTurns) {
  constexpr int kThreads = 3;
  constexpr int kRounds = 200;
  std::atomic<int> turn = 0;
  std::vector<int> taken;
  const auto enqueue = [&](int self) {
    Frontier stream, held;
    for (int own = self; own < kThreads * kRounds; own += kThreads) {
      executor_.Add(stream, held, Kind::kMaySuspend, [&turn, own](Urgency) {
        return turn == own ? Progress::kDone : Progress::kSuspended;
      });
      executor_.Add(stream, held, own % 2 == 0 ? Kind::kMayBlock : Kind::kNeverBlocks,
                    [&, own](Urgency) {
                      taken.push_back(own);
                      ++turn;
                      return Progress::kDone;
                    });
      executor_.Release(held);
    }
    EXPECT_TRUE(executor_.WaitAtMost(stream, kForEver));
  };
  {
    const std::jthread threads[kThreads] = {std::jthread(enqueue, 0), std::jthread(enqueue, 1),
                                            std::jthread(enqueue, 2)};
  }
  EXPECT_EQ(taken.size(), kThreads * kRounds);
  EXPECT_TRUE(std::ranges::is_sorted(taken));
}

}  // namespace
}  // namespace racecheck::virtual_gpu
