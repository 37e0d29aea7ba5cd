// uninitialized-read. Each uninitialized buffer keeps the earliest writes of each distinct region,
// and in front of them a few facts, each of which says that a region is written for whatever
// follows certain ops. Most accesses fall within a fact and cost O(1). Writes that precede every op
// still to come are joined, so a cache that is filled row by row keeps few.
#pragma once

#include <cstddef>
#include <cstdint>

#include "checker/geometry/overlap_cache.h"
#include "checker/job/finding.h"
#include "checker/job/floors.h"
#include "checker/order/order.h"
#include "checker/order/stamp_sets.h"

namespace racecheck::checker {

class InitializationRule {
 public:
  InitializationRule(const Tuning& tuning, Findings& findings)
      : findings_(findings), join_after_(tuning.join_after_writes) {}

  void Observe(const Task& task, Order& order);
  // Each buffer makes use of `floors`, which must last, when its writes have next doubled.
  void Retire(const Floors& floors) { floors_ = &floors; }
  // The most regions that one buffer has had.
  size_t peak_size() const { return peak_size_; }
  // Regions weighed as evidence so far.
  uint64_t work() const { return work_; }

 private:
  void AddWrite(const Footprint& write, Order& order);
  void CheckRead(const Task& task, const Footprint& read, Order& order);

  Findings& findings_;
  size_t join_after_;
  EarliestOps opaque_ops_;
  OverlapCache overlaps_;
  const Floors* floors_ = nullptr;
  size_t peak_size_ = 0;
  uint64_t work_ = 0;
};

}  // namespace racecheck::checker
