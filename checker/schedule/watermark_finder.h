// Works out what every task still to come will follow: the pointwise minimum of the points that one
// could start from. A host that never waits for its work holds the watermark down.
//
// Take two host threads that issue all the work. One has waited for a stream up to time 90, and the
// other only up to 40. Every later task starts from one of the two, so it follows that stream up to
// 40, and what the stream did until then can race with nothing more.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "checker/order/clock.h"
#include "checker/schedule/names.h"
#include "checker/schedule/observer.h"
#include "checker/schedule/scheduler.h"

namespace racecheck::checker {

class WatermarkFinder {
 public:
  explicit WatermarkFinder(size_t processes) : lowest_(processes) {}

  void AddUnreadOps(uint32_t process, std::span<const QueueState> queues, bool rooted,
                    bool has_free_ops);
  void AddHeldSteps(const Scheduler& scheduler);

  // Watermarks only rise, since what is below an earlier one is already forgotten. Returns
  // whether anything is within one.
  bool Raise(Watermarks& watermarks) const;

 private:
  void AddStart(uint32_t process, const Clock& start);

  // Nothing for a process that has no tasks left.
  std::vector<std::optional<Clock>> lowest_;
};

}  // namespace racecheck::checker
