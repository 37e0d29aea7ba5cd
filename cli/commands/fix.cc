#include <string>

#include "absl/strings/str_cat.h"
#include "checker/check.h"
#include "checker/report/printable.h"
#include "checker/report/words.h"
#include "cli/commands/commands.h"
#include "cli/save.h"
#include "cli/traces.h"
#include "cli/verdict.h"
#include "common/status.h"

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
  ASSIGN_OR_RETURN(const auto opened, OpenTraces(arguments.operands));
  const std::vector<const trace::Input*> inputs = Pointers(opened);
  const std::string path = arguments.Get("output");
  RETURN_IF_ERROR(CheckDestination(arguments, inputs));

  checker::Options options = OptionsFrom(arguments);
  ASSIGN_OR_RETURN(const checker::Repaired repaired, checker::Repair(inputs, options));
  const std::vector<const trace::Input*> results = Pointers(repaired.inputs);
  RETURN_IF_ERROR(SaveAsGiven(arguments, results));

  options.propose_fixes = false;
  ASSIGN_OR_RETURN(report::Report left, checker::Check(results, options));
  *left.mutable_fixes() = repaired.report.fixes();
  left.mutable_notes()->MergeFrom(repaired.report.notes());
  ASSIGN_OR_RETURN(const auto output, Output::Open("-"));
  const std::string applied = arguments.Get("format") == "text" ? ListFixes(left, path) : "";
  return Conclude(*output, applied + Render(left, arguments, ColorFor(*output, arguments)),
                  ExitCodeOf(left));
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
      .folder_output = {"output", IsSavedInput},
      .run = Fix,
  };
}

}  // namespace racecheck::cli
