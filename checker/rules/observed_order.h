// An error must be one that no unseen synchronisation could explain. So a job with errors and
// `observed` actions is analysed once more, with those actions counted as order.
#pragma once

#include "absl/status/statusor.h"
#include "checker/rules/analysis.h"

namespace racecheck::checker {

// As Analyze. But an error that observed order removes is only possible, and one that stays has a
// witness that stays too.
absl::StatusOr<Analysis> AnalyzeAndWeigh(Job& job);

// Whether some error could go if observed order were counted.
bool NeedWeighing(const Findings& findings);

// Makes each such error only possible, for this doubt, unless it is also among `observing`: the
// findings with that order counted. Returns those that are.
std::vector<Finding*> Weigh(Findings& findings, const Findings& observing, Doubt doubt);

}  // namespace racecheck::checker
