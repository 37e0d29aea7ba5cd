// Starts another program. It is killed if the thread that started it ends, however that happens.
#pragma once

#include <sys/types.h>

#include <array>
#include <csignal>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace racecheck {

using Variables = std::map<std::string, std::string>;

struct Invocation {
  std::vector<std::string> words;  // The first names the program, as it would to a shell.
  Variables variables;             // Set on top of those that are inherited.
  bool inherits_variables = true;
  std::array<std::string, 3> streams;  // Files for standard input, output and error. "" is ours.
  std::optional<sigset_t> blocked_signals;  // By default, this thread's.
};

// The file that a shell would run for `name`.
absl::StatusOr<std::string> FindProgram(const std::string& name);

// The caller must wait for the process.
absl::StatusOr<pid_t> Spawn(const Invocation& invocation);

// Runs the program to its end, and returns its standard output whatever its exit status.
absl::StatusOr<std::string> OutputOf(const Invocation& invocation);

}  // namespace racecheck
