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
};

absl::StatusOr<Part> AddPart(const std::filesystem::path& job);
// Writes a log for this process, so that even a part whose program makes none shows its rank.
absl::Status SignPart(const Part& part);

bool IsJobFolder(const std::filesystem::path& path);
absl::StatusOr<Logs> OpenJob(const std::filesystem::path& job);

}  // namespace racecheck::cli
