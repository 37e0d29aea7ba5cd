#include "checker/check.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "checker/report/words.h"
#include "checker/triage/triage.h"
#include "cli/commands.h"
#include "cli/destinations.h"
#include "cli/progress.h"
#include "cli/traces.h"
#include "cli/verdict.h"

namespace racecheck::cli {
namespace {

absl::StatusOr<checker::Triage> ReadTriage(const Arguments& arguments) {
  checker::Triage triage;
  for (const std::string& path : arguments.GetAll("suppressions")) {
    if (absl::Status status = triage.ReadSuppressions(path); !status.ok()) return status;
  }
  if (arguments.Has("write-baseline")) {
    triage.AcceptAll();
    return triage;
  }
  for (const std::string& path : arguments.GetAll("baseline")) {
    if (absl::Status status = triage.ReadBaseline(path); !status.ok()) return status;
  }
  return triage;
}

absl::StatusOr<int> Check(const Arguments& arguments) {
  const auto inputs = OpenTraces(arguments.operands);
  if (!inputs.ok()) return inputs.status();
  const absl::StatusOr<checker::Triage> triage = ReadTriage(arguments);
  if (!triage.ok()) return triage.status();
  const auto destinations = OpenDestinations(arguments);
  if (!destinations.ok()) return destinations.status();

  checker::Options options = OptionsFrom(arguments);
  options.triage = &*triage;
  options.draw_scenes = std::ranges::count(*destinations, "html", &Destination::format) > 0;
  auto report = checker::Check(Progress(Pointers(*inputs)).inputs(), options);
  if (!report.ok()) return report.status();
  if (arguments.Has("write-baseline")) {
    report->add_notes(absl::StrCat("wrote ", Count(report->summary().baselined(), "finding"),
                                   " to the baseline ", arguments.Get("write-baseline")));
  }
  return Deliver(*report, *destinations, arguments, arguments.operands);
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
      .flags = WithReportFlags(
          {FailOnFlag(),
           StrictFlag(),
           {.name = "suppressions",
            .value = "FILE",
            .help = "accept the findings that its patterns match"},
           {.name = "baseline", .value = "FILE", .help = "accept the findings that it lists"},
           {.name = "write-baseline",
            .value = "FILE",
            .help = "accept every finding, and list them there"}}),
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
