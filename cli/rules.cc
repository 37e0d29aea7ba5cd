#include "cli/rules.h"

#include <cstdio>
#include <string>
#include <vector>

#include "checker/report/printable.h"
#include "checker/triage/lines.h"

namespace racecheck::cli {

Flag RulesFlag() {
  return {.name = "rules",
          .value = "FILE",
          .help = "Take what kernels touch from these rules, where it cannot be inferred."};
}

absl::StatusOr<footprint::Rules> LoadRules(const Arguments& arguments) {
  footprint::Rules rules;
  for (const std::string& path : arguments.GetAll("rules")) {
    const absl::StatusOr<std::string> text = checker::ReadSmallFile(path);
    if (!text.ok()) return text.status();
    const auto lines = checker::EntriesOf(path, *text, "rules");
    if (!lines.ok()) return lines.status();
    for (const checker::Line& line : *lines) {
      if (absl::Status status = rules.Add(line.source, line.text); !status.ok()) return status;
    }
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
