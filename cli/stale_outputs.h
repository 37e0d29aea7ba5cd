// A file from an earlier run would pass for this run's, if this one failed or were killed.
#pragma once

#include <span>
#include <string>

#include "cli/command.h"

namespace racecheck::cli {

// Removes the files that --output, --also and --trace name, but never an input. A folder is emptied
// only if it holds nothing but files that the command writes. `words` follow the command's name,
// and need not be valid, so that this can come before anything that may fail.
void RemoveStaleOutputs(const Command& command, std::span<const std::string> words);

}  // namespace racecheck::cli
