// Runs every rule over a job.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "checker/rules/finding.h"
#include "checker/rules/layer_order.h"
#include "checker/rules/layer_plans.h"
#include "checker/schedule/job.h"
#include "checker/schedule/pass.h"

namespace racecheck::checker {

struct Analysis {
  Reading reading;
  Findings findings;
  LayerPlans plans;
  std::vector<BrokenLink> broken_links;
  // What scaling tests count: steps of searching, hard overlaps, and the most entries held at once.
  uint64_t work = 0;
  uint64_t equations_solved = 0;
  size_t peak_entries = 0;
};

// Leaves in `job` whatever a later reading needs to give each op the same time.
absl::StatusOr<Analysis> Analyze(Job& job);

}  // namespace racecheck::checker
