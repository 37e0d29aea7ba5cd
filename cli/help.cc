#include "cli/help.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace racecheck::cli {
namespace {

using Rows = std::vector<std::pair<std::string, std::string>>;

std::string Table(const std::string& title, const Rows& rows) {
  if (rows.empty()) return "";
  size_t width = 0;
  for (const auto& [left, right] : rows) width = std::max(width, left.size());
  std::string table = absl::StrCat("\n", title, ":\n");
  for (const auto& [left, right] : rows) {
    absl::StrAppend(&table, "  ", left, std::string(width - left.size() + 2, ' '), right, "\n");
  }
  return table;
}

std::pair<std::string, std::string> RowOf(const Example& example) {
  return {example.line, "# " + example.comment};
}

std::pair<std::string, std::string> RowOf(const Flag& flag) {
  if (flag.choices.empty()) {
    return {absl::StrCat("--", flag.name, flag.takes_value() ? "=" : "", flag.value), flag.help};
  }
  return {absl::StrCat("--", flag.name, "=", absl::StrJoin(flag.choices, "|")),
          absl::StrCat(flag.help, " (default: ", flag.choices.front(), ")")};
}

}  // namespace

std::string Overview(std::span<const Command> commands) {
  Rows summaries;
  Rows examples;
  for (const Command& command : commands) {
    summaries.emplace_back(command.name, command.summary);
    if (!command.examples.empty()) examples.push_back(RowOf(command.examples.front()));
  }
  return absl::StrCat(
      "racecheck finds races and nondeterminism in traces of device task graphs.\n\n"
      "Usage: racecheck [COMMAND] [FLAGS] TRACE...\n\n"
      "The default command is `check`. A TRACE is a binary or text file, plain, zstd or gzip;\n"
      "a directory of one job's files; or - for standard input.\n",
      Table("Commands", summaries), Table("Examples", examples),
      Table("Exit codes", {{"0", "clean"},
                           {"1", "findings"},
                           {"2", "bad usage, or input that is unreadable or invalid"},
                           {"3", "nothing found, but not everything was checked"}}),
      "\n`racecheck COMMAND --help` lists a command's flags; `--version` prints the version.\n");
}

std::string Help(const Command& command) {
  Rows flags;
  for (const Flag& flag : command.flags) flags.push_back(RowOf(flag));
  Rows examples;
  for (const Example& example : command.examples) examples.push_back(RowOf(example));
  return absl::StrCat("Usage: racecheck ", command.name, flags.empty() ? " " : " [FLAGS] ",
                      command.operands, "\n\n", command.summary, "\n",
                      command.details.empty() ? "" : "\n", command.details, Table("Flags", flags),
                      Table("Examples", examples));
}

}  // namespace racecheck::cli
