// The folder that a run's probes write their raw logs into.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "capture/log/roster.h"
#include "capture/lower/lower.h"
#include "cli/launch/program.h"
#include "common/mapped_file.h"

namespace racecheck::cli {

class LogFolder {
 public:
  // Makes the folder, which must be new or empty, and the roster in it.
  static absl::StatusOr<std::unique_ptr<LogFolder>> Prepare(const std::filesystem::path& path);

  LogFolder(std::filesystem::path path, log::Roster& roster);
  LogFolder(const LogFolder&) = delete;
  LogFolder& operator=(const LogFolder&) = delete;
  ~LogFolder();

  log::Roster& roster() { return roster_; }

  // Once all processes have gone, gives each log its End record. Returns how the run as a whole
  // fell short. `known` is a reason to give in place of the program's own failure, or "".
  std::vector<std::string> Seal(const Outcome& outcome, const std::string& known) const;

 private:
  const std::filesystem::path path_;
  log::Roster& roster_;
};

struct Logs {
  std::vector<MappedFile> files;
  std::vector<lower::RawLog> logs;
  std::vector<std::string> shortfalls;  // Those that are not in the logs themselves.
};

// `path` is a folder of logs, or one log.
absl::StatusOr<Logs> OpenLogs(const std::filesystem::path& path);

}  // namespace racecheck::cli
