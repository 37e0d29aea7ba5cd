#include "checker/check.h"

#include "cli/commands.h"
#include "cli/traces.h"
#include "cli/verdict.h"

namespace racecheck::cli {
namespace {

absl::StatusOr<int> Check(const Arguments& arguments) {
  const auto inputs = OpenTraces(arguments.operands);
  if (!inputs.ok()) return inputs.status();
  const auto output = Output::Open(arguments);
  if (!output.ok()) return output.status();
  const auto report = checker::Check(Pointers(*inputs), OptionsFrom(arguments));
  if (!report.ok()) return report.status();
  return Conclude(**output, Render(*report, arguments), ExitCodeOf(*report));
}

}  // namespace

Command CheckCommand() {
  return {
      .name = "check",
      .operands = "TRACE...",
      .summary = "Report the races and hangs that any schedule of a trace could hit.",
      .details =
          "A trace is binary or text, plain or compressed; - is standard input. Several files, or "
          "a\n"
          "directory, are the processes of one job. The word `check` may be left out.\n"
          "Exits 0 if clean, 1 on findings, 2 on bad usage or input, and 3 if nothing was found "
          "but\n"
          "not all could be checked.\n",
      .flags = {FormatFlag(), OutputFlag(), FailOnFlag(), StrictFlag()},
      .examples = {{"racecheck run.trace", "check one process"},
                   {"racecheck --format=json --output=report.json traces/",
                    "check a job, for a script"}},
      .run = Check,
  };
}

}  // namespace racecheck::cli
