// unchecked: an opaque op is unordered with an op that touches memory.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "checker/job/finding.h"
#include "checker/job/floors.h"
#include "checker/order/order.h"
#include "checker/order/stamp_sets.h"

namespace racecheck::checker {

// Its functions take the order's current op, which is opaque or has a footprint.
class OpacityRule {
 public:
  void Observe(const Task& task, Order& order, Findings& findings);

  // An earlier op that the task must follow if there is to be no finding.
  std::optional<Stamp> FindUnordered(const Task& task, Order& order);
  void Record(const Task& task, Order& order);

  void Retire(const Order& order, const Floors& floors);

 private:
  std::optional<Stamp> FindUnorderedToucher(Order& order);

  // Every op with a footprint passes through these, so slotted ones take the cheaper path.
  std::vector<Time> last_toucher_by_slot_;
  LatestOps loose_touchers_;
  LatestOps opaque_;
  std::map<SiteId, LatestOps> opaque_by_site_;
};

}  // namespace racecheck::checker
