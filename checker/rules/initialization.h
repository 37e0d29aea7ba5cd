// uninitialized-read. Each uninitialized buffer keeps the earliest writes of each distinct region,
// and in front of them a few facts, each of which says that a region is written for whatever
// follows certain ops. Most accesses fall within a fact and cost O(1).
#pragma once

#include "checker/job/finding.h"
#include "checker/order/order.h"
#include "checker/order/stamp_sets.h"

namespace racecheck::checker {

class InitializationRule {
 public:
  explicit InitializationRule(Findings& findings) : findings_(findings) {}

  void Observe(const Task& task, Order& order);

 private:
  void CheckRead(const Task& task, const Footprint& read, Order& order);

  Findings& findings_;
  EarliestOps opaque_ops_;
};

}  // namespace racecheck::checker
