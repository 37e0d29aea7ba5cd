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

}  // namespace racecheck::cli
