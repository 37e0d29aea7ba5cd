// The folder that a run's probes write their raw logs into.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "capture/log/roster.h"
#include "capture/lower/lower.h"
#include "cli/launch/shortfalls.h"
#include "common/mapped_file.h"

namespace racecheck::cli {

class LogFolder {
 public:
  // Makes the folder, which must be new or empty, and the roster in it. If it `has_reader`, the
  // logs are rings.
  static absl::StatusOr<std::unique_ptr<LogFolder>> Prepare(const std::filesystem::path& path,
                                                            bool has_reader);

  LogFolder(std::filesystem::path path, int roster_file, log::Roster& roster);
  LogFolder(const LogFolder&) = delete;
  LogFolder& operator=(const LogFolder&) = delete;
  ~LogFolder();

  const std::filesystem::path& path() const { return path_; }
  log::Roster& roster() { return roster_; }

  // Those that wrote a whole log here, and no ring. They must have gone.
  std::vector<LoggedProcess> ProcessesWithoutRings() const;

 private:
  const std::filesystem::path path_;
  const int roster_file_;  // It holds the reader's lock.
  log::Roster& roster_;
};

// Gives each log that is kept its End record.
void Seal(std::span<const LoggedProcess> processes, const Shortfalls& shortfalls);

struct Logs {
  std::vector<MappedFile> files;
  std::vector<lower::RawLog> logs;
  std::vector<std::string> shortfalls;  // Those that are not in the logs themselves.
  bool lacks_logs = false;
};

// `path` is a folder of logs, or one log.
absl::StatusOr<Logs> OpenLogs(const std::filesystem::path& path);

}  // namespace racecheck::cli
