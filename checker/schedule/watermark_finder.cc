#include "checker/schedule/watermark_finder.h"

#include <algorithm>

#include "common/dcheck.h"

namespace racecheck::checker {

void WatermarkFinder::AddStart(uint32_t process, const Clock& start) {
  std::optional<Clock>& lowest = lowest_[process];
  if (lowest) {
    lowest->Meet(start);
  } else {
    lowest = start;
  }
}

void WatermarkFinder::AddUnreadOps(uint32_t process, std::span<const QueueState> queues,
                                   bool rooted, bool has_free_ops) {
  bool has_root = false;
  for (const QueueState& queue : queues) {
    // Without the promise, a queue that is declared but still unused may start from nothing.
    const bool may_be_root = !rooted && queue.claim != nullptr && !queue.last;
    if (!queue.is_root && !may_be_root) continue;
    has_root = true;
    // The first of a queue's held steps speaks for those behind it.
    if (queue.last && !queue.last->done()) continue;
    Clock start;
    if (queue.last) queue.last->point.AddTo(start);
    AddStart(process, start);
  }
  if (!has_root || has_free_ops) AddStart(process, Clock());
}

void WatermarkFinder::AddHeldSteps(const Scheduler& scheduler) {
  for (const Shared<Node>& node : scheduler.held()) {
    const Held& held = *node->held;
    if (held.process == Step::kNoProcess) continue;
    Clock start;
    bool behind_held_step = false;
    for (const auto& [other, via] : held.dependencies) {
      if (via == Via::kGate) continue;
      if (other->done()) {
        other->point.AddTo(start);
      } else {
        behind_held_step |= other->held->process == held.process;
      }
    }
    if (!behind_held_step) AddStart(held.process, start);
  }
}

bool WatermarkFinder::Raise(Watermarks& watermarks) const {
  DCHECK(watermarks.by_process.size() == lowest_.size());
  uint64_t id = watermarks.job.id;
  std::optional<Clock> job;
  for (size_t process = 0; process < lowest_.size(); ++process) {
    Watermark& watermark = watermarks.by_process[process];
    const std::optional<Clock>& lowest = lowest_[process];
    if (!lowest) continue;
    watermark.point.clock.Join(*lowest);
    if (job) {
      job->Meet(watermark.point.clock);
    } else {
      job = watermark.point.clock;
    }
  }
  if (job) watermarks.job.point.clock.Join(*job);
  for (Watermark& watermark : watermarks.by_process) {
    watermark.point.clock.Join(watermarks.job.point.clock);
    watermark.id = ++id;
  }
  watermarks.job.id = ++id;
  return std::ranges::any_of(watermarks.by_process, [](const Watermark& watermark) {
    return watermark.point.clock.size() > 0;
  });
}

}  // namespace racecheck::checker
