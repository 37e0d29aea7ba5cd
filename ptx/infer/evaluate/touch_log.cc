#include "ptx/infer/evaluate/touch_log.h"

#include <algorithm>
#include <utility>

namespace racecheck::footprint {

void TouchLog::Add(const Threads& threads, Touch touch, Expr condition) {
  if (threads.scope.is_trial) return;
  const Expr base = BaseOf(touch.address);
  if (base != nullptr && algebra_.pointer(base->value).space != Pointer::Space::kGlobal) return;
  if (touch.bytes == 0) return GiveUp(threads, "one of its accesses has no size");
  condition = algebra_.And(threads.Active(algebra_), condition);
  touch.counter = threads.scope.counter;
  touch.points = threads.scope.points * std::max(touch.points, 1.0);
  const Hoisted hoisted = touch.hoisted;
  for (const bool before_wait : {true, false}) {
    touch.before_wait = before_wait;
    touch.hoisted = before_wait ? Hoisted::kNothing : hoisted;
    touch.condition = algebra_.And(
        condition, before_wait ? algebra_.Not(threads.state.waited) : threads.state.waited);
    if (touch.condition != algebra_.False()) result_.touches.push_back(touch);
  }
}

void TouchLog::GiveUp(const Threads& threads, const std::string& reason) {
  if (threads.scope.is_trial || !result_.opaque.empty()) return;
  if (budget_.MayHold(threads.Active(algebra_))) result_.opaque = reason;
}

void TouchLog::NoteWait(const Threads& threads) {
  result_.waits |= !threads.scope.is_trial && threads.Active(algebra_) != algebra_.False();
}

void TouchLog::NoteTrigger(const Threads& threads) {
  if (threads.scope.is_trial) return;
  result_.triggers_before_wait |=
      budget_.MayHold(algebra_.And(threads.Active(algebra_), algebra_.Not(threads.state.waited)));
}

// From the second iteration on, all of the body follows a poll anywhere in it.
void TouchLog::NoteLoop(size_t first, Expr goes_on) {
  if (goes_on->Has(kPolled) || first_after_poll_ != SIZE_MAX) {
    first_after_poll_ = std::min(first_after_poll_, first);
  }
}

Evaluation TouchLog::Finish() && {
  for (size_t i = first_after_poll_; i < size(); ++i) result_.touches[i].doubt = Doubt::kDeviceFlag;
  return std::move(result_);
}

}  // namespace racecheck::footprint
