// What the commands that judge a job share.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "checker/options.h"
#include "checker/report/report.pb.h"
#include "checker/report/text.h"
#include "cli/command.h"
#include "cli/output.h"

namespace racecheck::cli {

Flag FormatFlag();
Flag StrictFlag();
Flag FailOnFlag();
Flag ColorFlag();

checker::Options OptionsFrom(const Arguments& arguments);

// What --color asks for. Left to itself: colour on a terminal, unless NO_COLOR or TERM objects.
report::Color ColorFor(const Output& output, const Arguments& arguments);

// The report in the one of FormatFlag's formats that the arguments ask for.
std::string Render(const report::Report& report, const Arguments& arguments,
                   report::Color color = report::Color::kNone);

int ExitCodeOf(const report::Report& report);

// Writes and commits `text`. A reader that leaves early, as `head` does, keeps the exit code.
absl::StatusOr<int> Conclude(Output& output, const std::string& text, int exit_code);

}  // namespace racecheck::cli
