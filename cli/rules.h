// The --rules flag of the commands that work out footprints.
#pragma once

#include "absl/status/statusor.h"
#include "capture/footprint/rules/inexact.h"
#include "capture/footprint/rules/rules.h"
#include "checker/report/report.pb.h"
#include "cli/command.h"

namespace racecheck::cli {

Flag RulesFlag();

// From every file that the flag names, perhaps none.
absl::StatusOr<footprint::Rules> LoadRules(const Arguments& arguments);

// Prints a line to standard error for each rule that has matched no kernel.
void WarnOfUnused(const footprint::Rules& rules);

void AddToReport(const footprint::InexactKernels& kernels, report::Report& report);

}  // namespace racecheck::cli
