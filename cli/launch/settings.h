// The runs that `verify` makes, from its flags.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/command.h"
#include "cli/launch/capturer.h"

namespace racecheck::cli {

struct Setting {
  std::string name;  // "run 2 (2 devices, seed 1)".
  std::vector<std::string> command;
  Conditions conditions;
  size_t base = 0;         // An earlier run that differs from it in one thing.
  bool is_repeat = false;  // That is only its seed.
};

// --devices, --vary and --runs.
std::vector<Flag> SettingFlags();

// A variable that is varied leaves this process's environment, so that a run can do without it.
absl::StatusOr<std::vector<Setting>> ListSettings(const Arguments& arguments);

}  // namespace racecheck::cli
