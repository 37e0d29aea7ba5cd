// Gives each finding the context that a person needs, by reading the job again up to its witnesses.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "checker/report/report.pb.h"
#include "checker/rules/analysis.h"

namespace racecheck::checker {

// One for each of the analysis's findings, in their order. `job` is the one that was analysed.
absl::StatusOr<std::vector<report::Finding>> ExplainFindings(Job& job, const Analysis& analysis);

// The same with no further reading, and so with no context: an earlier op is known only by its
// site.
std::vector<report::Finding> DescribeFindings(const Catalog& catalog, const Analysis& analysis);

}  // namespace racecheck::checker
