#include "cli/help.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace racecheck::cli {
namespace {

std::pair<std::string, std::string> RowOf(const Example& example) {
  return {example.line, "# " + example.comment};
}

}  // namespace

std::string Overview(std::span<const Command> commands) {
  HelpRows summaries;
  HelpRows examples;
  for (const Command& command : commands) {
    summaries.emplace_back(command.name, command.summary);
    if (!command.examples.empty()) examples.push_back(RowOf(command.examples.front()));
  }
  return absl::StrCat(
      "racecheck finds races and nondeterminism in traces of device task graphs.\n\n"
      "Usage: racecheck [COMMAND] [FLAGS] TRACE...\n\n"
      "The default command is `check`. A TRACE is a binary or text file, plain, zstd or gzip;\n"
      "a directory of one job's files; or - for standard input.\n",
      HelpTable("Commands", summaries), HelpTable("Examples", examples),
      HelpTable("Exit codes", {{"0", "clean"},
                               {"1", "findings"},
                               {"2", "bad usage, or input that is unreadable or invalid"},
                               {"3", "nothing found, but not everything was checked"}}),
      "\n`racecheck COMMAND --help` lists a command's flags; `--version` prints the version.\n");
}

std::string Help(const Command& command) {
  HelpRows examples;
  for (const Example& example : command.examples) examples.push_back(RowOf(example));
  return absl::StrCat("Usage: racecheck ", command.name, command.flags.empty() ? " " : " [FLAGS] ",
                      command.operands, "\n\n", command.summary, "\n",
                      command.details.empty() ? "" : "\n", command.details,
                      HelpTable(command.flags), HelpTable("Examples", examples));
}

}  // namespace racecheck::cli
