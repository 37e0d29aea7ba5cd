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
#include "cli/help.h"
#include "cli/launch/relink.h"
#include "cli/output.h"
#include "cli/stale_outputs.h"
#include "common/spelling.h"
#include "common/status.h"
#include "common/version.h"
#include "trace/limits.h"

namespace racecheck::cli {
namespace {

constexpr std::string_view kDefaultCommand = "check";

absl::StatusOr<int> Print(const std::string& text) {
  ASSIGN_OR_RETURN(const auto output, Output::Open("-"));
  output->Write(text);
  RETURN_IF_ERROR(output->Commit());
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

// A first word that is no command is a flag or a trace, unless it can only be a slip.
absl::Status RefuseMistypedCommand(std::span<const Command> commands, const std::string& word) {
  std::vector<std::string> names = {"help"};
  for (const Command& command : commands) names.push_back(command.name);
  const std::string guess = Closest(word, names);
  std::error_code ignored;
  if (guess.empty() || word.find_first_of("-./") != std::string::npos ||
      std::filesystem::exists(word, ignored)) {
    return absl::OkStatus();
  }
  return InvalidInput("unknown command \"", word, "\"; did you mean ", guess, "?");
}

absl::StatusOr<int> Run(std::span<const std::string> words) {
  const std::vector<Command> commands = AllCommands();
  if (words.empty()) return InvalidInput("no trace was given; see `racecheck --help`");
  if (HasFlag(words, {"--version"})) {
    return Print(
        absl::StrCat("racecheck ", kVersion, " (trace format ", trace::kFormatVersion, ")\n"));
  }
  const bool asks_help = words[0] == "help" || HasFlag(words, {"--help", "-h"});
  if (words[0] == "help") words = words.subspan(1);
  const Command* const named = words.empty() ? nullptr : Find(commands, words[0]);
  const Command& command = named != nullptr ? *named : *Find(commands, kDefaultCommand);
  if (named != nullptr) words = words.subspan(1);
  if (!asks_help) RemoveStaleOutputs(command, words);
  if (named == nullptr && !words.empty())
    RETURN_IF_ERROR(RefuseMistypedCommand(commands, words[0]));
  if (asks_help) return Print(named != nullptr ? Help(command) : Overview(commands));
  ASSIGN_OR_RETURN(const Arguments arguments,
                   ParseArguments("racecheck " + command.name, command.flags, words));
  return command.run(arguments);
}

int Main(const std::string& program, std::span<const std::string> words) {
  // A failed write should be an error, not a death. Unlike SIG_IGN, a handler is not inherited.
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, [](int /*number*/) {});
  absl::StatusOr<int> result;
  try {
    result = IsLinker(program) ? RunLinker(program, words) : Run(words);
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
  return racecheck::cli::Main(argv[0], std::vector<std::string>(argv + 1, argv + argc));
}
