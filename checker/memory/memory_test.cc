#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <set>
#include <vector>

#include "checker/memory/region_index.h"
#include "checker/memory/shadow.h"
#include "checker/order/testing.h"

namespace racecheck::checker {
namespace {

using enum trace::Mode;
using Times = std::set<uint64_t>;

// Each op is on no queue, and has one access.
class History : ConflictListener {
 public:
  explicit History(const Tuning& tuning = {}) : shadow(tuning) {}

  MemoryAccesses Access(Origin origin, trace::Mode mode, uint64_t begin, uint64_t end) {
    MemoryAccesses accesses;
    accesses.Assign([&](MemoryAccesses::List& list) {
      cache_.Append({.mode = mode, .offset = begin, .size = end - begin}, origin, nullptr, list);
    });
    return accesses;
  }

  // The times of the earlier ops that it races with. Times count from 1.
  Times Run(const MemoryAccesses& accesses, const Times& after = {}, SlotClaim* queue = nullptr) {
    std::vector<const Point*> predecessors;
    for (const uint64_t time : after) predecessors.push_back(ops_.at(time - 1));
    ops_.push_back(order.Run(queue, predecessors));
    return CheckIn(shadow, accesses);
  }

  Times CheckIn(Shadow& in, const MemoryAccesses& accesses) {
    races_.clear();
    in.Check(accesses, order, *this);
    in.Record(accesses, order);
    return races_;
  }

  // At a site of its own.
  Times Run(trace::Mode mode, uint64_t begin, uint64_t end, const Times& after = {}) {
    return Run(Access({static_cast<SiteId>(ops_.size())}, mode, begin, end), after);
  }

  TestOrder order;
  Shadow shadow;

 private:
  void OnConflict(const MemoryAccess& /*access*/, const Conflict& conflict) override {
    races_.insert(Raw(conflict.op.time));
  }
  bool HasEnough(const MemoryAccess& /*access*/, Accessor /*accessor*/) const override {
    return false;
  }

  AccessCache cache_;
  std::vector<const Point*> ops_;
  Times races_;
};

// The example in shadow.h, and then a write that follows nothing.
TEST(Shadow, FindsEverySiteThatRacesEvenOffTheFrontier) {
  History history;
  EXPECT_EQ(history.Run(kWrite, 0, 64), Times());
  EXPECT_EQ(history.Run(kRead, 0, 64, {1}), Times());
  EXPECT_EQ(history.Run(kWrite, 0, 64, {2}), Times());
  EXPECT_EQ(history.Run(kRead, 0, 64, {1}), Times({3}));
  EXPECT_EQ(history.Run(kWrite, 0, 64), Times({1, 2, 3, 4}));
}

TEST(Shadow, FindsTheSameOverlapsByListsAndByTheTree) {
  for (const uint32_t neighbours : {16, 1, 0}) {
    History history({.max_neighbours = neighbours, .max_node_entries = 2});
    EXPECT_EQ(history.Run(kWrite, 0, 64), Times());
    EXPECT_EQ(history.Run(kWrite, 32, 96), Times({1}));
    EXPECT_EQ(history.Run(kWrite, 96, 128), Times());
    EXPECT_EQ(history.Run(kRead, 0, 128, {2}), Times({1, 3}));
    EXPECT_EQ(history.Run(kWrite, 96, 128, {3}), Times({4}));
  }
}

TEST(Shadow, LetsHostAccessesRaceOnlyWithOthers) {
  History history;
  const MemoryAccesses by_host = history.Access({SiteId{9}, /*host_access=*/true}, kWrite, 0, 8);
  EXPECT_EQ(history.Run(by_host), Times());
  EXPECT_EQ(history.Run(by_host), Times());
  EXPECT_EQ(history.Run(kRead, 0, 8, {2}), Times({1}));
}

TEST(Shadow, RetiresOnlyWhatIsWithinTheWatermark) {
  History history;
  SlotClaim queue;
  history.Run(history.Access({}, kWrite, 0, 8), {}, &queue);
  Watermarks watermarks{.by_process = {{}}};
  history.order.current().AddTo(watermarks.by_process[0].point.clock);
  const MemoryAccesses later = history.Access({}, kWrite, 8, 16);
  history.Run(later, {1}, &queue);
  history.shadow.Retire(history.order, watermarks);
  EXPECT_EQ(history.shadow.size(), 1);
  EXPECT_EQ(history.Run(later, {1}), Times({2}));
}

TEST(Shadow, KeepsApartFromAnotherThatSawTheSameAccess) {
  History history;
  const MemoryAccesses write = history.Access({}, kWrite, 0, 8);
  history.Run(write);
  EXPECT_EQ(history.Run(write), Times({1}));
  Shadow other({});
  EXPECT_EQ(history.CheckIn(other, write), Times());
}

// The example in region_tree.h.
TEST(RegionIndex, FindsOneOfManyColumnsWithoutLookingAtTheRest) {
  const auto column = [](uint64_t number) {
    constexpr std::array<geometry::Dimension, 1> kRows = {{{100, 1024}}};
    return geometry::Region::Of(1024 + 64 * number, 64, kRows).value();
  };
  RegionIndex<TreeCell> index({.max_node_entries = 8});
  for (uint64_t number = 0; number < 16; ++number) index.FindOrAdd(column(number));
  geometry::OverlapCache overlaps;
  int entries = 0;
  const auto find = [&](const geometry::Region& region) {
    std::vector<const TreeCell*> found;
    index.ForEachOverlap(
        {region, overlaps},
        [&](uint64_t /*label*/, TreeNode* /*child*/) {
          ++entries;
          return false;
        },
        [&](TreeCell& cell) {
          found.push_back(&cell);
          return true;
        });
    return found;
  };
  TreeCell& wanted = index.FindOrAdd(column(10));
  EXPECT_EQ(find(column(10)), std::vector<const TreeCell*>{&wanted});
  EXPECT_EQ(entries, 2);  // One in the root, and one in a leaf.
  index.Hide(wanted);
  EXPECT_TRUE(find(column(10)).empty());
}

}  // namespace
}  // namespace racecheck::checker
