// Replays a program that records itself, by giving its gate the schedules of `racecheck witness`.
#include <utility>

#include "absl/strings/str_cat.h"
#include "checker/report/phrases.h"
#include "cli/replay/replayer.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

class BySchedule : public Replayer {
 public:
  BySchedule(const Subject& subject, bool has_gate) : subject_(subject), has_gate_(has_gate) {}

  absl::StatusOr<Replay> Swap(const report::Finding&, const checker::Swap& swap,
                              const std::string& name) override {
    if (subject_.trials.captures()) {
      return Replay::Not(
          "only a virtual device can hold a captured program's work back; use --virtual");
    }
    if (!has_gate_) {
      return Replay::Not("the command did not follow the schedule that $RACECHECK_SCHEDULE names");
    }
    std::vector<RunOutput> runs;
    for (const int first : {0, 1}) {
      ASSIGN_OR_RETURN(RunOutput run, Run(name + (first == 0 ? "a" : "b"), swap.schedules[first]));
      if (!run.outcome.followed_schedule) {
        return Replay::Not(
            absl::StrCat("with ", report::Mention(swap.ops[first]), " first, the command ",
                         run.failure.empty() ? "did not follow the schedule" : run.failure));
      }
      runs.push_back(std::move(run));
    }
    return Compare(runs[0], runs[1], Wording::ForOrdersOf(swap.ops[0]),
                   [&] { return Run(name + "a-again", swap.schedules[0]); });
  }

 private:
  absl::StatusOr<RunOutput> Run(const std::string& name, const std::string& schedule) {
    ASSIGN_OR_RETURN(const Trial trial,
                     subject_.trials.Run(subject_.command, name, subject_.conditions, schedule));
    absl::StatusOr<RunOutput> output = RunOutput::Of(trial);
    subject_.trials.Discard(trial);
    return output;
  }

  const Subject subject_;
  const bool has_gate_;
};

}  // namespace

std::unique_ptr<Replayer> ReplayBySchedule(const Subject& subject, const RunOutput& output) {
  return std::make_unique<BySchedule>(subject, output.outcome.followed_schedule);
}

}  // namespace racecheck::cli
