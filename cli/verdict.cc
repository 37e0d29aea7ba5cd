#include "cli/verdict.h"

#include "checker/report/json.h"
#include "checker/report/text.h"

namespace racecheck::cli {

Flag FormatFlag() {
  return {.name = "format", .choices = {"text", "json"}, .help = "how to write the report"};
}

Flag StrictFlag() {
  return {.name = "strict", .help = "count no order that is incidental, which nobody promises"};
}

Flag FailOnFlag() {
  return {.name = "fail-on",
          .choices = {"error", "warning"},
          .help = "the least severity that gives exit 1"};
}

checker::Options OptionsFrom(const Arguments& arguments) {
  return {.strict = arguments.Has("strict"),
          .fail_on_warning = arguments.Get("fail-on") == "warning"};
}

std::string Render(const report::Report& report, const Arguments& arguments) {
  return arguments.Get("format") == "json" ? report::ToJson(report) : report::ToText(report);
}

int ExitCodeOf(const report::Report& report) {
  if (report.verdict() == "findings") return kExitFindings;
  return report.verdict() == "clean" ? kExitClean : kExitIncomplete;
}

absl::StatusOr<int> Conclude(Output& output, const std::string& text, int exit_code) {
  output.Write(text);
  const absl::Status status = output.Commit();
  if (!status.ok() && !absl::IsCancelled(status)) return status;
  return exit_code;
}

}  // namespace racecheck::cli
