// Every command, each defined in the file of its name.
#pragma once

#include <vector>

#include "cli/command.h"

namespace racecheck::cli {

Command CheckCommand();
Command DumpCommand();
Command ExportCommand();
Command FixCommand();
Command ImportCommand();
Command StatsCommand();
Command WhyCommand();

// In the order that --help lists them.
inline std::vector<Command> AllCommands() {
  return {CheckCommand(),  FixCommand(),  WhyCommand(),  ImportCommand(),
          ExportCommand(), DumpCommand(), StatsCommand()};
}

}  // namespace racecheck::cli
