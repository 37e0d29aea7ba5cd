#include "cli/checking.h"
#include "cli/commands/commands.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

absl::StatusOr<int> Check(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Checking checking, Checking::Open(arguments, arguments.operands));
  ASSIGN_OR_RETURN(const report::Report report, checking.Check(arguments.operands));
  return checking.Deliver(report);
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
      .flags = WithCheckFlags({}),
      .examples = {{"racecheck run.trace", "check one process"},
                   {"racecheck --format=json --output=report.json traces/",
                    "check a job, for a script"},
                   {"racecheck --also=html:report.html run.trace", "draw the findings too"},
                   {"racecheck --write-baseline=known.txt run.trace", "accept today's findings"},
                   {"racecheck --baseline=known.txt run.trace", "fail only on new ones"}},
      .run = Check,
  };
}

}  // namespace racecheck::cli
