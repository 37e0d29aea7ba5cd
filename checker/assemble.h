// Puts a report together: the verdict, the findings in the order to read them, and their fixes.
#pragma once

#include <vector>

#include "checker/repair/planner.h"
#include "checker/report/report.pb.h"
#include "checker/rules/analysis.h"

namespace racecheck::checker {

// `explained` has one entry for each of the analysis's findings.
report::Report Assemble(const Job& job, const Analysis& analysis,
                        std::vector<report::Finding> explained, const Plan& plan);

}  // namespace racecheck::checker
