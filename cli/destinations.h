// Where the reports of `check`, and of the commands that report as it does, are written.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "checker/report/report.pb.h"
#include "cli/command.h"
#include "cli/output.h"

namespace racecheck::cli {

// A command's own flags, with --format, --output, --also, --stacks and --color around them.
std::vector<Flag> WithReportFlags(std::vector<Flag> flags);

struct Destination {
  std::string format;
  std::string path;
  std::unique_ptr<Output> output;
};

// Open them before the work, so that a bad path fails at once.
absl::StatusOr<std::vector<Destination>> OpenDestinations(const Arguments& arguments);

// Returns the report's exit code. `subjects`, of which there is at least one, say what it is about.
absl::StatusOr<int> Deliver(const report::Report& report, std::span<const Destination> destinations,
                            const Arguments& arguments, std::span<const std::string> subjects);

}  // namespace racecheck::cli
