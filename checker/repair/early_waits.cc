#include "checker/repair/early_waits.h"

#include <map>
#include <optional>
#include <utility>

#include "checker/schedule/pass.h"
#include "common/status.h"

namespace racecheck::checker {
namespace {

class EarlyWaits : public Observer {
 public:
  void OnStep(const Step& step, Order& order) override {
    if (step.task == nullptr || step.task->missed_event == trace::kNoEvent) return;
    const Task& task = *step.task;
    const std::pair event(task.op.id.process, task.missed_event);
    if (task.defect == Task::Defect::kUnrecordedEvent)
      waits_[event].emplace_back(task.op, order.stamp());
    if (task.action != trace::Action::kRecord) return;
    for (const auto& [wait, stamp] : std::exchange(waits_[event], {})) {
      if (order.Covers(stamp)) continue;
      if (std::optional<Edge> edge =
              EdgeBetween(task.op, wait, {Kind::kUnrecordedEvent, wait.site})) {
        edges_.push_back(std::move(*edge));
      }
    }
  }

  std::vector<Edge>& edges() { return edges_; }

 private:
  std::map<std::pair<uint32_t, trace::EventIndex>, std::vector<std::pair<OpInfo, Stamp>>> waits_;
  std::vector<Edge> edges_;
};

}  // namespace

absl::StatusOr<std::vector<Edge>> ProposeForEarlyWaits(Job& job) {
  ASSIGN_OR_RETURN(auto observed, ReadWith<EarlyWaits>(job));
  return std::move(observed.observer->edges());
}

}  // namespace racecheck::checker
