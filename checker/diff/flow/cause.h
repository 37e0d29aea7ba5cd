// Words the parting of two flows as a finding, and looks for its cause.
#pragma once

#include "absl/status/statusor.h"
#include "checker/diff/divergence.h"
#include "checker/diff/flow/lineup.h"
#include "checker/diff/flow/parting.h"

namespace racecheck::checker::diff::flow {

// It checks each run, to find a race that would explain the difference.
absl::StatusOr<report::Finding> Explain(const Lineup& lineup, const Parting& parting,
                                        const RunNames& names, bool strict);

}  // namespace racecheck::checker::diff::flow
