#include "checker/order/order.h"

#include <gtest/gtest.h>

#include <vector>

#include "checker/order/stamp_sets.h"
#include "checker/order/testing.h"

namespace racecheck::checker {
namespace {

constexpr SlotClaim* kNoQueue = nullptr;

TEST(Clock, JoinsAndMeetsWithoutChangingACopy) {
  Clock a;
  a.Raise(Slot{0}, Time{5});
  a.Raise(Slot{1}, Time{2});
  Clock b;
  b.Raise(Slot{1}, Time{7});
  b.Raise(Slot{2}, Time{1});
  const auto times = [](const Clock& clock) {
    return std::vector{Raw(clock[Slot{0}]), Raw(clock[Slot{1}]), Raw(clock[Slot{2}])};
  };
  Clock joined = a;
  joined.Join(b);
  Clock met = a;
  met.Meet(b);
  EXPECT_EQ(times(joined), (std::vector<uint64_t>{5, 7, 1}));
  EXPECT_EQ(times(met), (std::vector<uint64_t>{0, 2, 0}));
  EXPECT_EQ(times(a), (std::vector<uint64_t>{5, 2, 0}));
}

// The example in order.h. With no slots to give, the same answers come from searches.
TEST(Order, FollowsAnotherQueueOnlyUpToWhatItWaitedFor) {
  for (const uint32_t slots : {2, 0}) {
    TestOrder order({.max_slots = slots});
    SlotClaim a;
    SlotClaim b;
    const Point* write = order.Run(&a);
    const Point* record = order.Run(&a, {write});
    const Point* clear = order.Run(&b);
    const Point* wait = order.Run(&b, {clear, record});
    const Point* rewrite = order.Run(&a, {record});
    const Point* read = order.Run(&b, {wait});
    EXPECT_EQ(read->stamp.time, Time{6});
    EXPECT_EQ(read->stamp.slot, slots == 0 ? Stamp::kLoose : Slot{1});
    EXPECT_TRUE(order.Precedes(write->stamp));
    EXPECT_TRUE(order.Precedes(clear->stamp));
    EXPECT_FALSE(order.Precedes(rewrite->stamp));
    EXPECT_FALSE(order.Precedes(read->stamp));
    EXPECT_TRUE(order.Covers(read->stamp));
  }
}

// The example in loose_graph.h.
TEST(Order, FindsALooseOpThroughItsExitOrBySearching) {
  TestOrder order;
  SlotClaim queue;
  const Point* a = order.Run(kNoQueue);
  const Point* b = order.Run(kNoQueue, {a});
  const Point* c = order.Run(kNoQueue, {a});
  const Point* hub = order.Run(&queue, {b});
  order.Run(kNoQueue, {hub});
  EXPECT_TRUE(order.PlainlyCovers(a->stamp));
  EXPECT_FALSE(order.Covers(c->stamp));

  order.Run(kNoQueue, {c});
  const uint64_t work = order.work();
  EXPECT_FALSE(order.Covers(b->stamp));
  EXPECT_EQ(order.work(), work);
  EXPECT_FALSE(order.PlainlyCovers(a->stamp));
  EXPECT_TRUE(order.Covers(a->stamp));
}

TEST(Order, GivesAReleasedSlotOnlyToAQueueThatFollowsItsLastOp) {
  TestOrder order;
  SlotClaim old;
  SlotClaim unrelated;
  SlotClaim heir;
  const Point* last = order.Run(&old);
  order.Release(old);
  EXPECT_EQ(order.Run(&unrelated)->stamp.slot, Slot{1});
  EXPECT_EQ(order.Run(&heir, {last})->stamp.slot, Slot{0});
}

TEST(Order, ForgetsOnlyTheLooseOpsWithinAWatermark) {
  TestOrder order;
  SlotClaim host;
  const Point* awaited = order.Run(kNoQueue);
  const Point* running = order.Run(kNoQueue);
  Watermark watermark{.id = 1};
  order.Run(&host, {awaited})->AddTo(watermark.point.clock);
  EXPECT_TRUE(order.IsAbove(watermark));
  order.Retire(watermark);
  EXPECT_EQ(order.size(), 1);
  EXPECT_TRUE(order.IsWithin(awaited->stamp, watermark));
  EXPECT_FALSE(order.IsWithin(running->stamp, watermark));
  order.Run(kNoQueue);
  EXPECT_FALSE(order.IsAbove(watermark));
}

// The example in stamp_sets.h.
TEST(StampSets, KeepTheLatestOrTheEarliestOpOfEachQueue) {
  TestOrder order;
  SlotClaim a;
  SlotClaim b;
  LatestOps latest;
  EarliestOps earliest;
  const auto add = [&](const Point* op) {
    latest.AddCurrent(order);
    earliest.AddCurrent(order);
    return op;
  };
  const Point* a1 = add(order.Run(&a));
  const Point* a2 = add(order.Run(&a, {a1}));
  const Point* b1 = add(order.Run(&b));
  EXPECT_EQ(latest.size(), 2);

  order.Run(kNoQueue);
  EXPECT_FALSE(earliest.FindPreceding(order));
  order.Run(kNoQueue, {a1, b1});
  EXPECT_EQ(earliest.FindPreceding(order).value().time, a1->stamp.time);
  EXPECT_EQ(latest.FindUnordered(order).value().time, a2->stamp.time);
  order.Run(kNoQueue, {a2, b1});
  EXPECT_FALSE(latest.FindUnordered(order));
}

TEST(OrderDeathTest, RefusesToBoundAnOpThatTheCurrentOneDoesNotFollow) {
  TestOrder order;
  SlotClaim a;
  SlotClaim b;
  const Stamp unordered = order.Run(&a)->stamp;
  order.Run(&b);
  UpperBound bound;
  EXPECT_DEATH(order.Extend(bound, unordered), "order.cc:.*Reached.* does not hold");
}

}  // namespace
}  // namespace racecheck::checker
