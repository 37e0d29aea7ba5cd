// A command of `racecheck` is data: its help, its flags and the function that runs it. To add one,
// define a Command in a file of its own in commands/, and list it in commands/commands.h.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace racecheck::cli {

inline constexpr int kExitClean = 0;
inline constexpr int kExitFindings = 1;
inline constexpr int kExitError = 2;
inline constexpr int kExitIncomplete = 3;

struct Flag {
  std::string name;                  // Without its dashes.
  std::string value;                 // A placeholder such as "FILE".
  std::vector<std::string> choices;  // Instead of `value`; the first is the default.
  std::string help;

  // With neither `value` nor `choices`, a flag is a switch.
  bool takes_value() const { return !value.empty() || !choices.empty(); }
};

struct Arguments {
  // Whether the flag was given, or has a default.
  bool Has(std::string_view flag) const { return values.contains(flag); }

  // The last value given, else the default, else "".
  std::string Get(std::string_view flag) const;

  // Every value given, in order, or else the default.
  std::span<const std::string> GetAll(std::string_view flag) const;

  std::map<std::string, std::vector<std::string>, std::less<>> values;
  std::vector<std::string> operands;
};

struct Example {
  std::string line;
  std::string comment;
};

struct Command {
  std::string name;
  std::string operands;  // For the usage line, such as "TRACE...".
  std::string summary;   // One line.
  std::string details;   // Whole lines, perhaps none.
  std::vector<Flag> flags;
  std::vector<Example> examples;

  // Returns the exit code. An error is printed as one line, and exits with kExitError.
  std::function<absl::StatusOr<int>(const Arguments&)> run;
};

}  // namespace racecheck::cli
