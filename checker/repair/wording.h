// Says what to change, in the program's own terms.
#pragma once

#include "checker/explain/describer.h"
#include "checker/repair/iterations.h"
#include "checker/repair/planner.h"
#include "checker/report/report.pb.h"

namespace racecheck::checker {

report::Fix DescribeFix(const Fix& fix, Iteration iteration, const Catalog& catalog,
                        const Describer& describer);

// For a finding that no fix removes.
std::string Advice(const Finding& finding, const report::Finding& shown, const Plan& plan);

}  // namespace racecheck::checker
