// Picks the few dozen ops that explain a finding: its own, their neighbours, the chains from the
// last op that both follow, and the ends of the missing wait. A scene's size does not depend on the
// trace's. All scenes together cost one reading, up to the last witness.
#pragma once

#include <cstddef>
#include <span>

#include "absl/status/status.h"
#include "checker/repair/planner.h"
#include "checker/report/report.pb.h"
#include "checker/rules/analysis.h"

namespace racecheck::checker {

// `explained` has one entry for each of the analysis's findings. The first 200 in `order` that are
// not accepted get a scene, and accepted ones get what is left.
absl::Status AddScenes(Job& job, const Analysis& analysis, const Plan& plan,
                       std::span<const size_t> order, std::span<report::Finding> explained);

}  // namespace racecheck::checker
