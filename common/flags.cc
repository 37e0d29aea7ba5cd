#include "common/flags.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/spelling.h"
#include "common/status.h"

namespace racecheck {
namespace {

absl::Status UnknownFlag(const std::string& program, std::span<const Flag> flags,
                         const std::string& typed) {
  std::vector<std::string> names = {"help"};
  for (const Flag& flag : flags) names.push_back(flag.name);
  const std::string guess =
      Closest(typed.substr(std::min(typed.find_first_not_of('-'), typed.size())), names);
  return InvalidInput("unknown flag ", typed, "; ",
                      guess.empty() ? absl::StrCat("see `", program, " --help`")
                                    : absl::StrCat("did you mean --", guess, "?"));
}

std::string Expected(const Flag& flag) {
  return flag.choices.empty() ? flag.value : absl::StrJoin(flag.choices, "|");
}

absl::Status CheckValue(const Flag& flag, const std::string& value) {
  const std::string expected = Expected(flag);
  if (value.empty()) {
    return InvalidInput("--", flag.name, " needs a value: --", flag.name, "=", expected);
  }
  if (flag.choices.empty() || std::ranges::count(flag.choices, value) > 0) return absl::OkStatus();
  const std::string guess = Closest(value, flag.choices);
  return InvalidInput("--", flag.name, " takes ", expected, ", not \"", value, "\"",
                      guess.empty() ? "" : absl::StrCat("; did you mean ", guess, "?"));
}

}  // namespace

std::string Arguments::Get(std::string_view flag) const {
  const std::span<const std::string> all = GetAll(flag);
  return all.empty() ? "" : all.back();
}

std::span<const std::string> Arguments::GetAll(std::string_view flag) const {
  const auto found = values.find(flag);
  if (found == values.end()) return {};
  return found->second;
}

absl::StatusOr<Arguments> ParseArguments(const std::string& program, std::span<const Flag> flags,
                                         std::span<const std::string> words) {
  Arguments arguments;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (*word == "--") {
      arguments.operands.insert(arguments.operands.end(), word + 1, words.end());
      break;
    }
    if (*word == "-" || !word->starts_with('-')) {
      arguments.operands.push_back(*word);
      continue;
    }
    const size_t equals = word->find('=');
    const std::string typed = *word == "-h" ? "--help" : word->substr(0, equals);
    const auto flag =
        std::ranges::find(flags, typed, [](const Flag& known) { return "--" + known.name; });
    if (flag == flags.end()) return UnknownFlag(program, flags, typed);
    std::string value;
    if (equals != std::string::npos) {
      if (!flag->takes_value()) return absl::InvalidArgumentError(typed + " takes no value");
      value = word->substr(equals + 1);
    } else if (flag->takes_value() && word + 1 != words.end() && !word[1].starts_with("--")) {
      value = *++word;
    }
    if (flag->takes_value()) RETURN_IF_ERROR(CheckValue(*flag, value));
    arguments.values[flag->name].push_back(std::move(value));
  }
  for (const Flag& flag : flags) {
    if (!flag.choices.empty()) arguments.values.try_emplace(flag.name, 1, flag.choices.front());
  }
  return arguments;
}

std::string HelpTable(const std::string& title, const HelpRows& rows) {
  if (rows.empty()) return "";
  size_t width = 0;
  for (const auto& [left, right] : rows) width = std::max(width, left.size());
  std::string table = absl::StrCat("\n", title, ":\n");
  for (const auto& [left, right] : rows) {
    absl::StrAppend(&table, "  ", left, std::string(width - left.size() + 2, ' '), right, "\n");
  }
  return table;
}

std::string HelpTable(std::span<const Flag> flags) {
  HelpRows rows;
  for (const Flag& flag : flags) {
    const std::string fallback = flag.choices.empty() ? "" : " (default: " + flag.choices[0] + ")";
    rows.emplace_back(absl::StrCat("--", flag.name, flag.takes_value() ? "=" : "", Expected(flag)),
                      flag.help + fallback);
  }
  return HelpTable("Flags", rows);
}

}  // namespace racecheck
