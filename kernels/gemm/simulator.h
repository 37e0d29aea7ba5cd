// Plays a launch's workgroups on a limited number of slots. They start in order, and one that
// awaits a flag keeps its slot, so the slots can all fill with workgroups that wait for others
// which never start. Whether that happens does not depend on what any step costs. A simulation
// takes O(workgroups * log(slots)).
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "kernels/gemm/config.h"
#include "kernels/gemm/rules.h"

namespace racecheck::kernels::gemm {

struct Simulation {
  bool deadlocks() const { return !spinning.empty(); }

  double microseconds = 0;        // Infinite if it deadlocks.
  std::vector<int64_t> spinning;  // The ids of the workgroups that then hold the slots, ascending.
};

// Runs on the target's slots. The config must be valid for the problem, in both of these.
Simulation Simulate(const Target& target, const Problem& problem, const Config& config);

// Fails, naming who would spin, if only `slots` workgroups at a time cannot finish the launch.
absl::Status CheckProgress(const Problem& problem, const Config& config, int64_t slots);

}  // namespace racecheck::kernels::gemm
