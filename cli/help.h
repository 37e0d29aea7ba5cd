// The text of --help, made from the table of commands.
#pragma once

#include <span>
#include <string>

#include "cli/command.h"

namespace racecheck::cli {

std::string Overview(std::span<const Command> commands);
std::string Help(const Command& command);

}  // namespace racecheck::cli
