// Puts a report together: the verdict, the findings in the order to read them, and their fixes.
#pragma once

#include <cstddef>
#include <deque>
#include <vector>

#include "checker/repair/planner.h"
#include "checker/report/report.pb.h"
#include "checker/rules/analysis.h"

namespace racecheck::checker {

// The indices of the findings, the most urgent first. A fix's findings stand where the most urgent
// of them would, led by the one that it was made for.
std::vector<size_t> ReadingOrder(const std::deque<Finding>& findings, const Plan& plan);

// `explained` has one entry for each of the analysis's findings, and has been through triage.
void Assemble(const Job& job, const Analysis& analysis, std::vector<report::Finding> explained,
              const Plan& plan, report::Report& out);

}  // namespace racecheck::checker
