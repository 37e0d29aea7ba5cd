// Waits that a reading adds by place in the program, as a person who applies a fix would. They
// let a fix be checked against a long trace in one reading and no extra memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "checker/job/catalog.h"
#include "checker/schedule/scheduler.h"

namespace racecheck::checker {

// Each op at `to` follows the latest earlier op at `from`. Both are outside graphs, in one process.
struct StandingWait {
  struct SiteOnQueue {
    SiteId site{};
    QueueId queue{};

    friend auto operator<=>(const SiteOnQueue&, const SiteOnQueue&) = default;
  };

  SiteOnQueue from;
  SiteOnQueue to;

  friend auto operator<=>(const StandingWait&, const StandingWait&) = default;
};

class StandingWaits {
 public:
  using SiteOnQueue = StandingWait::SiteOnQueue;

  explicit StandingWaits(std::span<const StandingWait> waits);

  bool Involves(SiteId site) const { return Raw(site) < by_site_.size(); }
  // Adds what an op there must wait for, and does not follow already.
  void Wait(SiteOnQueue at, std::vector<Dependency>& dependencies);
  void Pass(SiteOnQueue at, const Shared<Node>& finish);

  // The same for an op that runs in its queue's node, while none is held. The first takes it once
  // it is open, and the second keeps a copy, so that the queue's node stays its own.
  void WaitInPlace(SiteOnQueue at, Order& order);
  void PassInPlace(SiteOnQueue at, const Node& finish, Scheduler& scheduler);

  // For each wait, how often it was needed.
  const std::vector<uint64_t>& counts() const { return counts_; }

 private:
  struct Source {
    Shared<Node> node;
    bool is_awaited = true;
  };

  std::span<const StandingWait> waits_;
  IdVector<SiteId, std::vector<size_t>> by_site_;  // The waits with an end there.
  std::vector<Source> sources_;                    // By wait.
  std::vector<uint64_t> counts_;
};

}  // namespace racecheck::checker
