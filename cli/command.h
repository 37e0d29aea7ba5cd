// A command of `racecheck` is data: its help, its flags and the function that runs it. To add one,
// define a Command in a file of its own in commands/, and list it in commands/commands.h.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/flags.h"

namespace racecheck::cli {

inline constexpr int kExitClean = 0;
inline constexpr int kExitFindings = 1;
inline constexpr int kExitError = 2;
inline constexpr int kExitIncomplete = 3;

struct Example {
  std::string line;
  std::string comment;
};

// A flag that may name a folder, and which files the command would write there.
struct FolderOutput {
  std::string flag;
  std::function<bool(const std::filesystem::path& file, std::span<const std::string> operands)>
      writes;
};

struct Command {
  std::string name;
  std::string operands;  // For the usage line, such as "TRACE...".
  std::string summary;   // One line.
  std::string details;   // Whole lines, perhaps none.
  std::vector<Flag> flags;
  std::vector<Example> examples;
  FolderOutput folder_output;  // See stale_outputs.h.

  // Returns the exit code. An error is printed as one line, and exits with kExitError.
  std::function<absl::StatusOr<int>(const Arguments&)> run;
};

}  // namespace racecheck::cli
