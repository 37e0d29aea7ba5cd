#include <string>

#include "absl/strings/str_cat.h"
#include "checker/check.h"
#include "checker/report/printable.h"
#include "checker/report/words.h"
#include "cli/commands/commands.h"
#include "cli/save.h"
#include "cli/traces.h"
#include "cli/verdict.h"

namespace racecheck::cli {
namespace {

std::string ListFixes(const report::Report& report, const std::string& path) {
  std::string text;
  for (const report::Fix& fix : report.fixes()) {
    absl::StrAppend(&text, "applied: ", report::Printable(fix.message()),
                    fix.count() > 1 ? absl::StrCat(" (", Count(fix.count(), "time"), ")") : "",
                    "\n");
  }
  if (text.empty()) text = "no wait was added\n";
  return absl::StrCat(text, "wrote ", report::Printable(path), ", which checks as follows\n\n");
}

absl::StatusOr<int> Fix(const Arguments& arguments) {
  const auto opened = OpenTraces(arguments.operands);
  if (!opened.ok()) return opened.status();
  const std::vector<const trace::Input*> inputs = Pointers(*opened);
  const std::string path = arguments.Get("output");
  if (absl::Status status = CheckDestination(arguments, inputs); !status.ok()) return status;

  checker::Options options = OptionsFrom(arguments);
  const absl::StatusOr<checker::Repaired> repaired = checker::Repair(inputs, options);
  if (!repaired.ok()) return repaired.status();
  const std::vector<const trace::Input*> results = Pointers(repaired->inputs);
  if (absl::Status status = SaveAsGiven(arguments, results); !status.ok()) return status;

  options.propose_fixes = false;
  absl::StatusOr<report::Report> left = checker::Check(results, options);
  if (!left.ok()) return left.status();
  *left->mutable_fixes() = repaired->report.fixes();
  left->mutable_notes()->MergeFrom(repaired->report.notes());
  const auto output = Output::Open("-");
  if (!output.ok()) return output.status();
  const std::string applied = arguments.Get("format") == "text" ? ListFixes(*left, path) : "";
  return Conclude(**output, applied + Render(*left, arguments, ColorFor(**output, arguments)),
                  ExitCodeOf(*left));
}

}  // namespace

Command FixCommand() {
  return {
      .name = "fix",
      .operands = "TRACE...",
      .summary = "Write a copy of a trace with the waits that remove its races.",
      .details =
          "It prints the waits that it added and the report on the copy, and exits as `check` "
          "would\n"
          "on the copy. The copy is text if its name ends in .txtpb.\n",
      .flags = {{.name = "output",
                 .value = "PATH",
                 .help = "the file to write, or for a job the directory"},
                FormatFlag(),
                FailOnFlag(),
                StrictFlag(),
                ColorFlag()},
      .examples = {{"racecheck fix run.trace --output=fixed.trace", "repair one process"},
                   {"racecheck fix traces/ --output=fixed/", "repair a job"}},
      .run = Fix,
  };
}

}  // namespace racecheck::cli
