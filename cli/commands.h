// Every command, each defined in the file of its name.
#pragma once

#include <vector>

#include "cli/command.h"

namespace racecheck::cli {

Command DumpCommand();
Command StatsCommand();

// In the order that --help lists them.
inline std::vector<Command> AllCommands() { return {DumpCommand(), StatsCommand()}; }

}  // namespace racecheck::cli
