#include "cli/rules.h"

#include <cstdio>
#include <string>

#include "checker/report/printable.h"
#include "checker/triage/lines.h"
#include "common/status.h"

namespace racecheck::cli {

Flag RulesFlag() {
  return {.name = "rules",
          .value = "FILE",
          .help = "Take what kernels touch from these rules, where it cannot be inferred."};
}

absl::StatusOr<footprint::Rules> LoadRules(const Arguments& arguments) {
  footprint::Rules rules;
  for (const std::string& path : arguments.GetAll("rules")) {
    ASSIGN_OR_RETURN(const std::string text, checker::ReadSmallFile(path));
    ASSIGN_OR_RETURN(const auto lines, checker::EntriesOf(path, text, "rules"));
    for (const checker::Line& line : lines) RETURN_IF_ERROR(rules.Add(line.source, line.text));
  }
  return rules;
}

void WarnOfUnused(const footprint::Rules& rules) {
  for (const std::string& source : rules.Unused()) {
    std::fprintf(stderr, "racecheck: %s: the rule matched no kernel\n",
                 report::Printable(source).c_str());
  }
}

void AddToReport(const footprint::InexactKernels& kernels, report::Report& report) {
  report::InexactKernels& list = *report.mutable_inexact();
  for (const footprint::InexactKernels::Kernel& kernel : kernels.List()) {
    report::InexactKernels::Kernel& added = *list.add_kernels();
    added.set_name(kernel.name);
    added.set_launches(kernel.launches);
    added.mutable_reasons()->Add(kernel.reasons.begin(), kernel.reasons.end());
    added.mutable_rules()->Add(kernel.rules.begin(), kernel.rules.end());
  }
}

}  // namespace racecheck::cli
