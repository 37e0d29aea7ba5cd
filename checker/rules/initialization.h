// uninitialized-read. Each uninitialized buffer keeps what has been written of it: see written.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

#include "checker/job/watermarks.h"
#include "checker/order/order.h"
#include "checker/order/stamp_sets.h"
#include "checker/rules/finding.h"
#include "checker/rules/written.h"

namespace racecheck::checker {

class InitializationRule {
 public:
  InitializationRule(const Tuning& tuning, Findings& findings)
      : findings_(findings), common_{tuning} {}

  void Observe(const Task& task, Order& order);
  // Each buffer makes use of `watermarks`, which must last, when its writes have next doubled.
  void Retire(const Watermarks& watermarks) { watermarks_ = &watermarks; }
  // The most regions that one buffer has had.
  size_t peak_size() const { return peak_size_; }
  // Regions weighed as evidence so far.
  uint64_t work() const { return common_.work; }

 private:
  void AddWrite(const MemoryAccess& write, Order& order);
  void CheckRead(const Task& task, const MemoryAccess& read, Order& order);
  // Whether an opaque op that can reach the bytes precedes the read.
  bool FollowsOpaqueOp(const Task& task, const MemoryAccess& read, Order& order) const;

  Findings& findings_;
  Written::Common common_;
  std::map<uint32_t, EarliestOps> opaque_ops_;  // By process.
  const Watermarks* watermarks_ = nullptr;
  size_t peak_size_ = 0;
};

}  // namespace racecheck::checker
