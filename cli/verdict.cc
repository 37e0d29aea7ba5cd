#include "cli/verdict.h"

#include <cstdlib>
#include <string_view>

#include "checker/report/enums.h"
#include "checker/report/json.h"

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

Flag ColorFlag() {
  return {.name = "color", .choices = {"auto", "always", "never"}, .help = "when text is coloured"};
}

checker::Options OptionsFrom(const Arguments& arguments) {
  return {.strict = arguments.Has("strict"),
          .fail_on_warning = arguments.Get("fail-on") == "warning"};
}

report::Color ColorFor(const Output& output, const Arguments& arguments) {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string_view(value == nullptr ? "" : value);
  };
  const std::string when = arguments.Get("color");
  const bool suits =
      output.is_terminal() && variable("NO_COLOR").empty() && variable("TERM") != "dumb";
  return when == "always" || (suits && when != "never") ? report::Color::kAnsi
                                                        : report::Color::kNone;
}

std::string Render(const report::Report& report, const Arguments& arguments, report::Color color) {
  return arguments.Get("format") == "json" ? report::ToJson(report) : report::ToText(report, color);
}

int ExitCodeOf(const report::Report& report) {
  if (report::VerdictOf(report) == report::Verdict::kFindings) return kExitFindings;
  return report::VerdictOf(report) == report::Verdict::kClean ? kExitClean : kExitIncomplete;
}

absl::StatusOr<int> Conclude(Output& output, const std::string& text, int exit_code) {
  output.Write(text);
  absl::Status status = output.Commit();
  if (!status.ok() && !absl::IsCancelled(status)) return status;
  return exit_code;
}

}  // namespace racecheck::cli
