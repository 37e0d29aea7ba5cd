#include "cli/checking.h"
#include "cli/commands/commands.h"
#include "cli/launch/job_folder.h"
#include "cli/live/follow.h"
#include "cli/live/watcher.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

// `run` knows how to check those.
absl::StatusOr<int> CheckRawLogs(Arguments arguments) {
  if (arguments.Has("follow")) return InvalidInput("--follow needs traces, and not raw logs");
  arguments.values["replay"] = std::exchange(arguments.operands, {});
  return RunCommand().run(arguments);
}

absl::StatusOr<int> Check(const Arguments& arguments) {
  if (arguments.Has("stop-at-error") && !arguments.Has("follow")) {
    return InvalidInput("--stop-at-error needs --follow");
  }
  if (arguments.operands.size() == 1 && HoldsRawLogs(arguments.operands[0])) {
    return CheckRawLogs(arguments);
  }
  ASSIGN_OR_RETURN(Checking checking, Checking::Open(arguments, arguments.operands));
  if (arguments.Has("follow")) RETURN_IF_ERROR(FollowOperands(checking, arguments));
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
      .flags = WithCheckFlags(
          {{.name = "follow", .help = "check traces while they are written, until they end"},
           StopAtErrorFlag()}),
      .examples = {{"racecheck run.trace", "check one process"},
                   {"racecheck --format=json --output=report.json traces/",
                    "check a job, for a script"},
                   {"racecheck --follow traces/", "check a job while it runs"},
                   {"racecheck --also=html:report.html run.trace", "draw the findings too"},
                   {"racecheck --write-baseline=known.txt run.trace", "accept today's findings"},
                   {"racecheck --baseline=known.txt run.trace", "fail only on new ones"}},
      .run = Check,
  };
}

}  // namespace racecheck::cli
