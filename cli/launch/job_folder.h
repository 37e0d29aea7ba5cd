// The folder that all the `racecheck run --job` of one job write their raw logs into.
//
// It has a folder for each node, and in that one for each such run, which is a part of the job. The
// parts know nothing of each other. What a launcher has told their processes shows which are
// missing.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "cli/launch/log_folder.h"

namespace racecheck::cli {

struct Part {
  std::filesystem::path folder;   // New and empty.
  std::filesystem::path meeting;  // Of the whole job's virtual devices.
  std::string node;

  // "`node`", or "`node` (rank 3)".
  std::string Name() const;
};

absl::StatusOr<Part> AddPart(const std::filesystem::path& job);
// Writes a log for this process, so that even a part whose program makes none shows its rank.
absl::Status SignPart(const Part& part);

// Tells a part's virtual devices when another's are computing, or they would give up their waits.
Meanwhile ShareProgress(const Part& part, log::Roster& roster);

// Whether it is a job's folder, or one of --keep-logs.
bool HoldsRawLogs(const std::filesystem::path& path);
// Those of either, or one log.
absl::StatusOr<Logs> OpenLogsOrJob(const std::filesystem::path& job);

}  // namespace racecheck::cli
