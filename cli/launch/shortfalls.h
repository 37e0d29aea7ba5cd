// Judges how a run and its processes ended. A shortfall is a reason why calls may be missing from
// the logs, with what would settle it. Only the program itself and the processes that use a GPU
// can have one: a helper that is killed hides no race.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "capture/log/format.h"
#include "capture/log/reader.h"
#include "capture/log/roster.h"
#include "cli/launch/program.h"

namespace racecheck::cli {

struct LoggedProcess {
  pid_t pid = 0;
  std::string program;
  log::FileHeader state;  // As the process left it.
  bool is_damaged = false;
  std::filesystem::path log;  // Empty if it is not kept.
};

// `first` is its log's first record.
void NameProcess(const log::Record& first, LoggedProcess& process);

struct Shortfalls {
  std::vector<std::string> of_run;
  std::vector<std::string> of_processes;  // One for each, which is "" if it has none.
  bool lacks_logs = false;
};

// `known` is a reason to give in place of the program's own failure, or "".
Shortfalls FindShortfalls(const Outcome& outcome, const log::Roster& roster,
                          std::span<const LoggedProcess> processes, const std::string& known);

}  // namespace racecheck::cli
