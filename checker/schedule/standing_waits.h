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
  struct Place {
    SiteId site{};
    QueueId queue{};

    friend auto operator<=>(const Place&, const Place&) = default;
  };

  Place from;
  Place to;

  friend auto operator<=>(const StandingWait&, const StandingWait&) = default;
};

class StandingWaits {
 public:
  using Place = StandingWait::Place;

  explicit StandingWaits(std::span<const StandingWait> waits);

  bool Involves(SiteId site) const { return static_cast<size_t>(site) < by_site_.size(); }
  // Adds what an op at `place` must wait for, and does not follow already. The nodes last until the
  // next call.
  void Wait(Place place, std::vector<Dependency>& dependencies);
  void Pass(Place place, const Shared<Node>& finish);

  // For each wait, how often it was needed.
  const std::vector<uint64_t>& counts() const { return counts_; }

 private:
  std::span<const StandingWait> waits_;
  std::vector<std::vector<size_t>> by_site_;  // The waits with an end there.
  std::vector<Shared<Node>> unawaited_;       // By wait.
  std::vector<Shared<Node>> awaited_;
  std::vector<uint64_t> counts_;
};

}  // namespace racecheck::checker
