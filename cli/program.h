// Runs the program under test and all that it starts, to their end or to a time limit.
//
// The program keeps our process group and standard streams, so a terminal treats it as it would
// without us. Signals sent to us are passed on, and we outlive them to report.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace racecheck::cli {

using Variables = std::map<std::string, std::string>;

// The file that a shell would run for `name`.
absl::StatusOr<std::string> FindProgram(const std::string& name);

// Returns how the run fell short, as a sentence, or "" if the program succeeded.
// `variables` are set on top of this process's.
absl::StatusOr<std::string> RunProgram(const std::string& path, std::vector<std::string> words,
                                       const Variables& variables,
                                       std::optional<std::chrono::duration<double>> limit);

}  // namespace racecheck::cli
