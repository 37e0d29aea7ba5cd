#include "checker/check.h"

#include <algorithm>
#include <filesystem>
#include <memory>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checker/report/html.h"
#include "checker/report/json.h"
#include "checker/report/junit.h"
#include "checker/report/sarif.h"
#include "checker/report/words.h"
#include "checker/triage/lines.h"
#include "checker/triage/triage.h"
#include "cli/commands.h"
#include "cli/progress.h"
#include "cli/traces.h"
#include "cli/verdict.h"
#include "re2/re2.h"

namespace racecheck::cli {
namespace {

namespace fs = std::filesystem;

// Not a report format: only --write-baseline asks for it.
constexpr const char* kBaseline = "baseline";

std::vector<std::string> Formats() { return {"text", "json", "sarif", "junit", "html"}; }

struct Destination {
  std::string format;
  std::string path;
  std::unique_ptr<Output> output;
};

// The report that --format and --output ask for comes last, so that it follows the files it cites.
absl::StatusOr<std::vector<Destination>> ListDestinations(const Arguments& arguments) {
  std::vector<Destination> all;
  if (arguments.Has("write-baseline")) all.push_back({kBaseline, arguments.Get("write-baseline")});
  for (const std::string& also : arguments.GetAll("also")) {
    const size_t colon = also.find(':');
    if (colon == std::string::npos || colon + 1 == also.size() ||
        std::ranges::count(Formats(), also.substr(0, colon)) == 0) {
      return absl::InvalidArgumentError(absl::StrCat("--also takes ", absl::StrJoin(Formats(), "|"),
                                                     ", a colon and a file, not \"", also, "\""));
    }
    all.push_back({also.substr(0, colon), also.substr(colon + 1)});
  }
  all.push_back({arguments.Get("format"), arguments.Has("output") ? arguments.Get("output") : "-"});
  return all;
}

bool IsSameFile(const std::string& a, const std::string& b) {
  if (a == "-" || b == "-") return a == b;
  std::error_code error;
  const auto resolved = [&](const std::string& path) {
    return fs::weakly_canonical(fs::absolute(path, error), error);
  };
  return resolved(a) == resolved(b) && !error && !fs::is_character_file(a, error);
}

// A slip of the flags must not cost a file that took work to make.
absl::Status CheckNothingIsLost(const Destination& destination, const Arguments& arguments) {
  const std::string& path = destination.path;
  if (destination.format == kBaseline) {
    std::error_code ignored;
    if (!fs::is_regular_file(path, ignored)) return absl::OkStatus();
    const absl::StatusOr<std::string> old = checker::ReadSmallFile(path);
    // A baseline with a bad line, such as a merge conflict, is the very one to write anew.
    if (old.ok() &&
        (old->empty() || RE2::PartialMatch(*old, R"((?m)^\W*racecheck baseline \d+\s*$)"))) {
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError(
        absl::StrCat("--write-baseline would replace ", path, ", which is not a baseline"));
  }
  for (const char* flag : {"suppressions", "baseline"}) {
    for (const std::string& kept : arguments.GetAll(flag)) {
      if (!IsSameFile(path, kept)) continue;
      return absl::InvalidArgumentError(absl::StrCat("a report would replace --", flag, "=", kept));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Destination>> OpenDestinations(const Arguments& arguments) {
  absl::StatusOr<std::vector<Destination>> all = ListDestinations(arguments);
  if (!all.ok()) return all;
  for (Destination& destination : *all) {
    const std::string& path = destination.path;
    if (std::ranges::any_of(*all, [&](const Destination& other) {
          return other.output && IsSameFile(other.path, path);
        })) {
      return absl::InvalidArgumentError(
          absl::StrCat("two outputs would go to ", path == "-" ? "standard output" : path));
    }
    if (absl::Status status = CheckNothingIsLost(destination, arguments); !status.ok())
      return status;
    auto output = Output::Open(Arguments{{{"output", {path}}}, arguments.operands});
    if (!output.ok()) return output.status();
    destination.output = *std::move(output);
  }
  return all;
}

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

std::string Render(const report::Report& report, const Destination& destination,
                   const Arguments& arguments) {
  const std::string& format = destination.format;
  const std::string& trace = arguments.operands.front();
  if (format == kBaseline) return checker::ToBaseline(report);
  if (format == "json") return report::ToJson(report);
  if (format == "junit") return report::ToJunit(report);
  if (format == "sarif") return report::ToSarif(report, trace);
  if (format == "html") return report::ToHtml(report, absl::StrJoin(arguments.operands, " "));
  return report::ToText(report, ColorFor(*destination.output, arguments));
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
  for (const Destination& destination : *destinations) {
    const absl::StatusOr<int> written =
        Conclude(*destination.output, Render(*report, destination, arguments), kExitClean);
    if (!written.ok()) return written.status();
  }
  return ExitCodeOf(*report);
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
      .flags = {{.name = "format", .choices = Formats(), .help = "how to write the report"},
                OutputFlag(),
                {.name = "also",
                 .value = "FORMAT:FILE",
                 .help = "write the report there too; may be repeated"},
                FailOnFlag(),
                StrictFlag(),
                {.name = "suppressions",
                 .value = "FILE",
                 .help = "accept the findings that its patterns match"},
                {.name = "baseline", .value = "FILE", .help = "accept the findings that it lists"},
                {.name = "write-baseline",
                 .value = "FILE",
                 .help = "accept every finding, and list them there"},
                ColorFlag()},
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
