// Turns races into schedules that prove them. Both schedules of a pair run everything that can run
// without the two ops, then the two back to back, then the rest in the trace's order. So they
// differ in that one swap, and whatever differs between the two runs is that race's doing.
#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "checker/job/task.h"
#include "checker/report/report.pb.h"
#include "trace/input.h"

namespace racecheck::checker {

// Whether the finding is about two ops whose order can change bytes.
bool IsRace(const report::Finding& finding);

// The same for two threads of one kernel.
bool IsRaceInsideKernel(const report::Finding& finding);

// One occurrence of a race.
struct Swap {
  std::array<report::Op, 2> ops;
  std::array<OpId, 2> ids;
  std::array<std::string, 2> schedules;  // Files: each runs the op of its index first.
  bool rests_on_observed_order = false;  // Nothing else keeps the race from being an error.
};

// For each finding of the job's report, up to three occurrences from across the run, the report's
// own first. None for a finding that is no race. It takes two more readings.
absl::StatusOr<std::vector<std::vector<Swap>>> FindSwaps(
    std::span<const trace::Input* const> inputs, const report::Report& report);

// The ops of a job that touch memory at the site of `op`, which may be of another run.
absl::StatusOr<std::vector<OpId>> OpsAtSiteOf(const report::Op& op,
                                              std::span<const trace::Input* const> inputs);

// The schedule that runs every op in the trace's order.
inline constexpr char kPlainSchedule[] = "racecheck schedule 1\n";

}  // namespace racecheck::checker
