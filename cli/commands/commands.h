// Every command, each defined in the file of its name.
#pragma once

#include <vector>

#include "cli/command.h"

namespace racecheck::cli {

Command BuildCommand();
Command CheckCommand();
Command ConfirmCommand();
Command DiffCommand();
Command DumpCommand();
Command ExportCommand();
Command FixCommand();
Command FootprintCommand();
Command ImportCommand();
Command RunCommand();
Command StatsCommand();
Command VerifyCommand();
Command WhyCommand();
Command WitnessCommand();

// In the order that --help lists them.
inline std::vector<Command> AllCommands() {
  return {CheckCommand(),  RunCommand(),    BuildCommand(),   FixCommand(),      WhyCommand(),
          DiffCommand(),   VerifyCommand(), WitnessCommand(), ConfirmCommand(),  ImportCommand(),
          ExportCommand(), DumpCommand(),   StatsCommand(),   FootprintCommand()};
}

}  // namespace racecheck::cli
