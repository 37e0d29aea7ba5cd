// unchecked: an opaque op is unordered with an op that touches memory within its reach.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "checker/job/sharing.h"
#include "checker/job/watermarks.h"
#include "checker/order/order.h"
#include "checker/order/stamp_sets.h"
#include "checker/rules/finding.h"

namespace racecheck::checker {

class OpacityRule {
 public:
  OpacityRule(Sharing& sharing, Findings& findings) : sharing_(sharing), findings_(findings) {}

  // The task is the order's current op, and is opaque or has an access.
  void Observe(const Task& task, Order& order);
  void Retire(const Order& order, const Watermarks& watermarks);

 private:
  // One process's opaque ops, and the ops of any process that touch what those can reach.
  struct Reach {
    void AddToucher(Order& order);
    std::optional<Stamp> FindUnorderedToucher(Order& order);

    // Every op with an access passes through these, so slotted ones take the cheaper path.
    IdVector<Slot, Time> last_toucher_by_slot;
    LatestOps loose_touchers;
    LatestOps opaque;
    std::map<SiteId, LatestOps> opaque_by_site;
  };

  Reach& ReachOf(uint32_t process);
  void Touch(Reach& reach, Order& order);
  void TouchPeers(const Task& task, Order& order);
  void Report(Party opaque, Time other, Time now);

  Sharing& sharing_;
  Findings& findings_;
  std::vector<Reach> by_process_;
};

}  // namespace racecheck::checker
