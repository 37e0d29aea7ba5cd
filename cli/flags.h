// Parses `--flag=value`, `--flag value` and `--switch`, before, between or after the operands.
// Everything after `--` is an operand. An error is one line, with a guess at what was meant.
#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "cli/command.h"

namespace racecheck::cli {

absl::StatusOr<Arguments> ParseArguments(const Command& command,
                                         std::span<const std::string> words);

}  // namespace racecheck::cli
