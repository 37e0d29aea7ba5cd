// A check as the flags of `check` describe it, for each command that takes them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "checker/options.h"
#include "checker/triage/triage.h"
#include "cli/command.h"
#include "cli/destinations.h"
#include "cli/memory_budget.h"

namespace racecheck::cli {

// A command's own flags, and those of `check`.
std::vector<Flag> WithCheckFlags(std::vector<Flag> flags);

class Checking {
 public:
  // Reads suppressions and baselines and opens the outputs, so that a slip fails before the work.
  // `subjects`, of which there is at least one, say what the report is about.
  static absl::StatusOr<Checking> Open(Arguments arguments, std::vector<std::string> subjects);

  checker::Options Options() const;

  // Null without --max-memory. If even the room for a report runs out, it ends the process with the
  // findings so far.
  std::unique_ptr<MemoryBudget> StartBudget() const;
  void KeepFindingsSoFar(report::Report so_far) { so_far_ = std::move(so_far); }

  // Opens the traces and checks them. May end the process, with a report, if memory runs out.
  absl::StatusOr<report::Report> Check(const std::vector<std::string>& traces) const;

  // Returns the exit code.
  absl::StatusOr<int> Deliver(report::Report report) const;

 private:
  report::Report OutOfMemoryReport() const;

  Arguments arguments_;
  std::vector<std::string> subjects_;
  std::optional<uint64_t> max_memory_bytes_;
  checker::Triage triage_;
  std::vector<Destination> destinations_;
  report::Report so_far_;
};

}  // namespace racecheck::cli
