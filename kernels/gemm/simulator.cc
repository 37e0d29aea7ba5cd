#include "kernels/gemm/simulator.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <queue>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/gemm/latency.h"
#include "kernels/gemm/schedule.h"

namespace racecheck::kernels::gemm {
namespace {

constexpr double kNotYet = -1;

// A workgroup hands over its partial before it waits for anything, so the time of its flag is
// known as soon as it starts, and its own end as soon as the last of its producers has started.
class Player {
 public:
  Player(const Problem& problem, const Config& config, const StepCycles& steps)
      : config_(config),
        schedule_(problem, config),
        steps_(steps),
        workgroups_(config.workgroups) {}

  // Returns the cycle at which the last workgroup ends, unless some are left spinning.
  double Play(int64_t slots) {
    for (int64_t slot = 0; slot < std::min(slots, config_.workgroups); ++slot) free_at_.push(0);
    for (int64_t position = 0; position < config_.workgroups && !free_at_.empty(); ++position) {
      const double now = free_at_.top();
      free_at_.pop();
      Start(schedule_.IdAt(position), now);
    }
    return last_end_;
  }

  std::vector<int64_t> Spinning() const {
    std::vector<int64_t> ids;
    for (int64_t id = 0; id < config_.workgroups; ++id) {
      if (workgroups_[id].clock != kNotYet && !workgroups_[id].ended) ids.push_back(id);
    }
    return ids;
  }

 private:
  struct Workgroup {
    double clock = kNotYet;
    double flag_at = kNotYet;
    int64_t next_producer = 0;
    int64_t last_producer = -1;
    bool ended = false;
  };

  void Start(int64_t id, double now) {
    Workgroup& workgroup = workgroups_[id];
    workgroup.clock =
        now + Cost(schedule_.PieceCount(id), schedule_.RunStart(id + 1) - schedule_.RunStart(id));
    workgroup.next_producer = id + 1;
    workgroup.last_producer = id + schedule_.AwaitedPartials(id);
    const Piece first = schedule_.PieceAt(id, 0);
    if (config_.reduction == Reduction::kFixup && first.begin > 0) {
      workgroup.flag_at = now + Cost(1, first.end - first.begin);
      Advance(schedule_.FirstSharer(first.tile));
    }
    Advance(id);
  }

  // Takes what partials it can, in order, and frees its slot after the last.
  void Advance(int64_t id) {
    Workgroup& workgroup = workgroups_[id];
    if (workgroup.clock == kNotYet) return;
    for (; workgroup.next_producer <= workgroup.last_producer; ++workgroup.next_producer) {
      const double flag_at = workgroups_[workgroup.next_producer].flag_at;
      if (flag_at == kNotYet) return;
      workgroup.clock = std::max(workgroup.clock, flag_at) + steps_.fixup;
    }
    workgroup.ended = true;
    free_at_.push(workgroup.clock);
    last_end_ = std::max(last_end_, workgroup.clock);
  }

  double Cost(int64_t pieces, int64_t iterations) const {
    return pieces * (steps_.first_load + steps_.store) + iterations * steps_.iteration;
  }

  Config config_;
  Schedule schedule_;
  StepCycles steps_;
  std::vector<Workgroup> workgroups_;
  std::priority_queue<double, std::vector<double>, std::greater<>> free_at_;
  double last_end_ = 0;
};

}  // namespace

Simulation Simulate(const Target& target, const Problem& problem, const Config& config) {
  StepCycles steps = EstimateSteps(target, problem, config);
  // Those that are resident on one compute unit take turns at its arithmetic.
  steps.iteration *=
      std::min<int64_t>(target.occupancy, CeilDiv(config.workgroups, target.units()));
  Player player(problem, config, steps);
  const double cycles = steps.launch + player.Play(target.slots()) + steps.reduction;
  Simulation simulation{cycles / (1000 * target.hardware.clock_ghz), player.Spinning()};
  if (simulation.deadlocks()) simulation.microseconds = std::numeric_limits<double>::infinity();
  return simulation;
}

absl::Status CheckProgress(const Problem& problem, const Config& config, int64_t slots) {
  if (slots < 1) return absl::InvalidArgumentError("GEMM needs a slot to run on");
  if (config.reduction != Reduction::kFixup || config.workgroups <= slots) return absl::OkStatus();
  Player player(problem, config, {});
  player.Play(slots);
  const std::vector<int64_t> spinning = player.Spinning();
  if (spinning.empty()) return absl::OkStatus();
  constexpr size_t kMostNamed = 8;
  const auto named = std::span(spinning).first(std::min(kMostNamed, spinning.size()));
  return absl::FailedPreconditionError(absl::StrCat(
      "GEMM ", ToString(config), " deadlocks on ", slots, slots == 1 ? " slot" : " slots",
      ": each holds a workgroup (", absl::StrJoin(named, ", "),
      spinning.size() > kMostNamed ? ", ..." : "", ") that awaits one which cannot start"));
}

}  // namespace racecheck::kernels::gemm
