// A check as the flags of `check` describe it, for each command that takes them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "checker/triage/triage.h"
#include "cli/command.h"
#include "cli/destinations.h"

namespace racecheck::cli {

// A command's own flags, and those of `check`.
std::vector<Flag> WithCheckFlags(std::vector<Flag> flags);

class Checking {
 public:
  // Reads suppressions and baselines and opens the outputs, so that a slip fails before the work.
  // `subjects`, of which there is at least one, say what the report is about.
  static absl::StatusOr<Checking> Open(Arguments arguments, std::vector<std::string> subjects);

  // Opens the traces and checks them. May end the process, with a report, if memory runs out.
  absl::StatusOr<report::Report> Check(const std::vector<std::string>& traces) const;

  // Returns the exit code.
  absl::StatusOr<int> Deliver(const report::Report& report) const;

 private:
  int DeliverNothing() const;

  Arguments arguments_;
  std::vector<std::string> subjects_;
  std::optional<uint64_t> max_memory_bytes_;
  checker::Triage triage_;
  std::vector<Destination> destinations_;
};

}  // namespace racecheck::cli
