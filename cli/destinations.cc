#include "cli/destinations.h"

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "absl/strings/str_join.h"
#include "checker/report/html.h"
#include "checker/report/json.h"
#include "checker/report/junit.h"
#include "checker/report/sarif.h"
#include "checker/triage/baseline.h"
#include "checker/triage/lines.h"
#include "cli/verdict.h"
#include "common/status.h"
#include "common/text.h"
#include "re2/re2.h"

namespace racecheck::cli {
namespace {

namespace fs = std::filesystem;

// Not a report format: only --write-baseline asks for it.
constexpr const char* kBaseline = "baseline";

std::vector<std::string> Formats() { return {"text", "json", "sarif", "junit", "html"}; }

// The report that --format and --output ask for comes last, so that it follows the files it cites.
absl::StatusOr<std::vector<Destination>> ListDestinations(const Arguments& arguments) {
  std::vector<Destination> all;
  if (arguments.Has("write-baseline")) all.push_back({kBaseline, arguments.Get("write-baseline")});
  for (const std::string& also : arguments.GetAll("also")) {
    const size_t colon = also.find(':');
    if (colon == std::string::npos || colon + 1 == also.size() ||
        std::ranges::count(Formats(), also.substr(0, colon)) == 0) {
      return InvalidInput("--also takes ", absl::StrJoin(Formats(), "|"),
                          ", a colon and a file, not \"", also, "\"");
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
    if (old.ok() && (old->empty() || RE2::PartialMatch(DecodeText(*old).utf8,
                                                       R"((?m)^\W*racecheck baseline \d+\s*$)"))) {
      return absl::OkStatus();
    }
    return InvalidInput("--write-baseline would replace ", path, ", which is not a baseline");
  }
  for (const char* flag : {"suppressions", "baseline"}) {
    for (const std::string& kept : arguments.GetAll(flag)) {
      if (!IsSameFile(path, kept)) continue;
      return InvalidInput("a report would replace --", flag, "=", kept);
    }
  }
  return absl::OkStatus();
}

report::Stacks StacksFrom(const Arguments& arguments) {
  const std::string stacks = arguments.Get("stacks");
  if (stacks == "full") return report::Stacks::kFull;
  return stacks == "none" ? report::Stacks::kNone : report::Stacks::kShort;
}

std::string Render(const report::Report& report, const Destination& destination,
                   const Arguments& arguments, std::span<const std::string> subjects) {
  const std::string& format = destination.format;
  if (format == kBaseline) return checker::ToBaseline(report);
  if (format == "json") return report::ToJson(report);
  if (format == "junit") return report::ToJunit(report);
  if (format == "sarif") return report::ToSarif(report, subjects.front());
  if (format == "html") return report::ToHtml(report, absl::StrJoin(subjects, " "));
  return report::ToText(report, ColorFor(*destination.output, arguments), StacksFrom(arguments));
}

}  // namespace

std::vector<Flag> WithReportFlags(std::vector<Flag> flags) {
  flags.insert(flags.begin(),
               {{.name = "format", .choices = Formats(), .help = "how to write the report"},
                OutputFlag(),
                {.name = "also",
                 .value = "FORMAT:FILE",
                 .help = "write the report there too; may be repeated"}});
  flags.push_back({.name = "stacks",
                   .choices = {"short", "full", "none"},
                   .help = "how much of each call stack text shows"});
  flags.push_back(ColorFlag());
  return flags;
}

absl::StatusOr<std::vector<Destination>> OpenDestinations(const Arguments& arguments) {
  ASSIGN_OR_RETURN(std::vector<Destination> all, ListDestinations(arguments));
  for (Destination& destination : all) {
    const std::string& path = destination.path;
    if (std::ranges::any_of(all, [&](const Destination& other) {
          return other.output && IsSameFile(other.path, path);
        })) {
      return InvalidInput("two outputs would go to ", path == "-" ? "standard output" : path);
    }
    RETURN_IF_ERROR(CheckNothingIsLost(destination, arguments));
    ASSIGN_OR_RETURN(destination.output,
                     Output::Open(Arguments{{{"output", {path}}}, arguments.operands}));
  }
  return all;
}

absl::StatusOr<int> Deliver(const report::Report& report, std::span<const Destination> destinations,
                            const Arguments& arguments, std::span<const std::string> subjects) {
  for (const Destination& destination : destinations) {
    const std::string text = Render(report, destination, arguments, subjects);
    RETURN_IF_ERROR(Conclude(*destination.output, text, kExitClean).status());
  }
  return ExitCodeOf(report);
}

}  // namespace racecheck::cli
