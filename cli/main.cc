#include <algorithm>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <initializer_list>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "checker/report/printable.h"
#include "cli/command.h"
#include "cli/commands/commands.h"
#include "cli/flags.h"
#include "cli/help.h"
#include "cli/output.h"
#include "cli/stale_outputs.h"
#include "cli/traces.h"
#include "common/spelling.h"
#include "common/version.h"
#include "trace/limits.h"

namespace racecheck::cli {
namespace {

constexpr std::string_view kDefaultCommand = "check";

absl::StatusOr<int> Print(const std::string& text) {
  const auto output = Output::Open("-");
  if (!output.ok()) return output.status();
  (*output)->Write(text);
  if (absl::Status status = (*output)->Commit(); !status.ok()) return status;
  return kExitClean;
}

bool HasFlag(std::span<const std::string> words, std::initializer_list<std::string_view> flags) {
  const auto end = std::ranges::find(words, "--");
  return std::find_first_of(words.begin(), end, flags.begin(), flags.end()) != end;
}

const Command* Find(std::span<const Command> commands, std::string_view name) {
  const auto found = std::ranges::find(commands, name, &Command::name);
  return found == commands.end() ? nullptr : &*found;
}

std::string GuessCommand(std::span<const Command> commands, const std::string& typed) {
  std::vector<std::string> names = {"help"};
  for (const Command& command : commands) names.push_back(command.name);
  return Closest(typed, names);
}

absl::Status UnknownCommand(std::span<const Command> commands, const std::string& typed) {
  const std::string guess = GuessCommand(commands, typed);
  return absl::InvalidArgumentError(
      absl::StrCat("unknown command \"", typed, "\"; ",
                   guess.empty() ? "see `racecheck --help`" : "did you mean " + guess + "?"));
}

// A first word that is no command is a flag or a trace, unless it can only be a slip.
bool IsMistypedCommand(std::span<const Command> commands, const std::string& word) {
  std::error_code ignored;
  return word.find_first_of("-./") == std::string::npos &&
         !std::filesystem::exists(word, ignored) && !GuessCommand(commands, word).empty();
}

absl::StatusOr<int> Run(std::span<const std::string> words) {
  const std::vector<Command> commands = AllCommands();
  if (words.empty())
    return absl::InvalidArgumentError("no trace was given; see `racecheck --help`");
  if (HasFlag(words, {"--version"})) {
    return Print(
        absl::StrCat("racecheck ", kVersion, " (trace format ", trace::kFormatVersion, ")\n"));
  }
  const bool asks_help = words[0] == "help" || HasFlag(words, {"--help", "-h"});
  if (words[0] == "help") words = words.subspan(1);
  const Command* command = words.empty() ? nullptr : Find(commands, words[0]);
  const bool runs_program =
      command != nullptr && command->operands.find("COMMAND") != std::string::npos;
  if (!asks_help) RemoveStaleOutputs(words.subspan(command == nullptr ? 0 : 1), runs_program);
  if (command != nullptr) {
    if (asks_help) return Print(Help(*command));
    words = words.subspan(1);
  } else {
    if (!words.empty() && IsMistypedCommand(commands, words[0])) {
      return UnknownCommand(commands, words[0]);
    }
    if (asks_help) return Print(Overview(commands));
    command = Find(commands, kDefaultCommand);
    if (command == nullptr) return UnknownCommand(commands, words[0]);
  }
  const absl::StatusOr<Arguments> arguments = ParseArguments(*command, words);
  if (!arguments.ok()) return arguments.status();
  return command->run(*arguments);
}

int Main(std::span<const std::string> words) {
  // A failed write should be an error, not a death. Unlike SIG_IGN, a handler is not inherited.
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, [](int /*number*/) {});
  absl::StatusOr<int> result;
  try {
    result = Run(words);
  } catch (const std::bad_alloc&) {
    result = absl::ResourceExhaustedError("out of memory");
  }
  if (result.ok()) return *result;
  if (!absl::IsCancelled(result.status())) {
    const std::string message = report::Printable(std::string(result.status().message()));
    std::fprintf(stderr, "racecheck: %s\n", message.c_str());
  }
  return kExitError;
}

}  // namespace
}  // namespace racecheck::cli

int main(int argc, char** argv) {
  return racecheck::cli::Main(std::vector<std::string>(argv + 1, argv + argc));
}
