// The command line of both programs: `--flag=value`, `--flag value` and `--switch`, before, between
// or after the operands. Everything after `--` is an operand.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace racecheck {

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

// An error is one line, with a guess at what was meant, or else a pointer to `program --help`.
absl::StatusOr<Arguments> ParseArguments(const std::string& program, std::span<const Flag> flags,
                                         std::span<const std::string> words);

// A section of --help: a blank line, the title and two columns. With no rows it is empty.
using HelpRows = std::vector<std::pair<std::string, std::string>>;
std::string HelpTable(const std::string& title, const HelpRows& rows);
std::string HelpTable(std::span<const Flag> flags);

}  // namespace racecheck
