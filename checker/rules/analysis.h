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

class Rules;

// The first reading of Analyze, for a job that is still growing. It leaves hindsight to its caller.
class OngoingAnalysis {
 public:
  static absl::StatusOr<std::unique_ptr<OngoingAnalysis>> Open(const Job& job);
  ~OngoingAnalysis();

  // Returns whether it has read all that there is for now.
  absl::StatusOr<bool> Advance(Deadline deadline);

  const Findings& findings() const;
  const OngoingReading& reading() const { return *reading_; }
  // If so, they lack their counts and witnesses.
  bool FindingsAreFolded() const;

  // Once the inputs have ended. `unchecked` gets what only another reading could check.
  Analysis Conclude(std::vector<std::string>& unchecked);

 private:
  explicit OngoingAnalysis(const Job& job);

  Job job_;
  std::unique_ptr<Rules> rules_;
  std::unique_ptr<OngoingReading> reading_;
};

}  // namespace racecheck::checker
