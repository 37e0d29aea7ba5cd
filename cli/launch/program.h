// Runs the program under test and all that it starts, to their end or to a time limit.
//
// The program keeps our process group and standard streams, so a terminal treats it as it would
// without us. Signals sent to us are passed on, and we outlive them to report.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "capture/log/roster.h"

namespace racecheck::cli {

using Variables = std::map<std::string, std::string>;

// The file that a shell would run for `name`.
absl::StatusOr<std::string> FindProgram(const std::string& name);

struct Outcome {
  pid_t program = 0;
  // As waitpid gives them: the program's, and those of the processes that it left running.
  std::map<pid_t, int> statuses;
  std::optional<std::chrono::duration<double>> stopped_after;  // The limit, if it was reached.
};

// `variables` are set on top of this process's. The roster is told of requests to stop.
absl::StatusOr<Outcome> RunProgram(const std::string& path, std::vector<std::string> words,
                                   const Variables& variables,
                                   std::optional<std::chrono::duration<double>> limit,
                                   log::Roster& roster);

}  // namespace racecheck::cli
