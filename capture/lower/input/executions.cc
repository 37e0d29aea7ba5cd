#include "capture/lower/input/executions.h"

#include <utility>

namespace racecheck::lower {

namespace {

bool IsRunByDevice(const log::Target& target) {
  return target.id != 0 && target.how == log::Target::kStream && target.node == 0;
}

}  // namespace

void Executions::Expect(const log::Record& work) {
  const auto target = work.As<log::Target>();
  const auto known = enqueued_.find(target.id);
  if (!IsRunByDevice(target) || (known != enqueued_.end() && known->second.has_ended)) return;
  unfinished_[target.id] = work.header.time_ns;
}

void Executions::Foresee(const log::Record& execution) {
  const auto said = execution.As<log::Execution>();
  const bool is_last = said.work == said.enqueued;
  if (is_last) unfinished_.erase(said.enqueued);
  if (!overdue_.contains(said.enqueued)) {
    Enqueued& enqueued = enqueued_[said.enqueued];
    enqueued.runs[said.work].push_back(execution);
    enqueued.has_ended = is_last;
    if (said.first_serial != 0 || said.waits != 0)
      flags_.Foresee(Run::Of(execution), enqueued.hold);
    return;
  }
  if (said.strays != 0 || said.hazards != 0 || said.outcome == log::Execution::kStopped) {
    remarks_.Gap(
        "a kernel raced, failed or left its memory too long after its launch to say which");
  }
  if (is_last) overdue_.erase(said.enqueued);
}

bool Executions::IsDecided(const log::Record& work, bool is_hurried) const {
  const auto target = work.As<log::Target>();
  if (!IsRunByDevice(target)) return true;
  const auto found = enqueued_.find(target.id);
  return found != enqueued_.end() && found->second.has_ended &&
         flags_.IsOver(found->second.hold, is_hurried);
}

void Executions::Forget(uint32_t enqueued) {
  if (!enqueued_[enqueued].has_ended) overdue_.insert(enqueued);
  enqueued_.erase(enqueued);
  unfinished_.erase(enqueued);
}

void Executions::LeaveGraph() {
  if (graph_ != 0) Forget(std::exchange(graph_, 0));
}

void Executions::WithNoRuns(const std::function<void()>& lower) {
  const bool before = std::exchange(has_no_runs_, true);
  lower();
  has_no_runs_ = before;
}

std::optional<Run> Executions::Take(const log::Target& work) {
  if (work.id == 0 || has_no_runs_) return std::nullopt;
  Enqueued& enqueued = enqueued_[graph_ != 0 ? graph_ : work.id];
  std::deque<log::Record>& runs = enqueued.runs[work.id];
  std::optional<Run> run;
  if (!runs.empty()) {
    run = Run::Of(runs.front());
    runs.pop_front();
  } else if (!enqueued.has_ended) {
    run = {.record = {.outcome = log::Execution::kSkipped}, .reason = "its stream was blocked"};
  }
  if (graph_ == 0) Forget(work.id);
  return run;
}

}  // namespace racecheck::lower
