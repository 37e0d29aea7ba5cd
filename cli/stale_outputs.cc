#include "cli/stale_outputs.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <vector>

#include "cli/output.h"
#include "cli/traces.h"

namespace racecheck::cli {
namespace {

namespace fs = std::filesystem;

struct Paths {
  std::vector<std::string> outputs;
  std::string folder;                 // The last value of the flag that may name one.
  std::vector<std::string> operands;  // And the values that stand apart from their flags.
  std::vector<std::string> values;    // What follows "=" in any other word.
};

Paths SortWords(const Command& command, std::span<const std::string> words) {
  const bool runs_program = command.operands.find("COMMAND") != std::string::npos;
  Paths paths;
  bool has_flags = true;
  // If "--" was forgotten, the flags after an operand may be the program's own.
  const bool ends_at_operand = runs_program && std::ranges::count(words, "--") == 0;
  for (auto word = words.begin(); word != words.end(); ++word) {
    const size_t equals = word->find('=');
    const std::string flag = word->substr(0, equals);
    std::string value = equals == std::string::npos ? "" : word->substr(equals + 1);
    has_flags &= *word != "--" && (!ends_at_operand || paths.operands.empty());
    if (!has_flags || (flag != "--output" && flag != "--also" && flag != "--trace")) {
      if (!word->starts_with("--")) paths.operands.push_back(*word == "-" ? "/dev/stdin" : *word);
      paths.values.push_back(value);
      continue;
    }
    if (equals == std::string::npos && word + 1 != words.end() && !word[1].starts_with("--")) {
      value = *++word;
    }
    if (flag == "--also") {
      const size_t colon = value.find(':');
      if (colon == std::string::npos) continue;
      value.erase(0, colon + 1);
    }
    paths.outputs.push_back(value);
    if (flag == "--" + command.folder_output.flag) paths.folder = value;
  }
  return paths;
}

bool MayBeInput(const std::string& output, const Paths& paths) {
  std::error_code ignored;
  const auto names = [&](const std::vector<std::string>& words, const fs::path& path) {
    return std::ranges::any_of(
        words, [&](const std::string& word) { return fs::equivalent(word, path, ignored); });
  };
  if (names(paths.operands, output) || names(paths.values, output)) return true;
  // The flag may have lost its own value, and taken the program or the trace for it.
  if (access(output.c_str(), X_OK) == 0 && paths.operands.empty()) return true;
  bool is_suspect = paths.operands.empty();
  for (const fs::path& file : {fs::absolute(output, ignored), fs::canonical(output, ignored)}) {
    const bool is_hidden = file.filename().string().starts_with('.');
    if (!is_hidden && names(paths.operands, file.parent_path())) return true;
    // PyPTO's files lie deeper in their folder, and so may a report.
    for (fs::path folder = file; folder.has_relative_path(); folder = folder.parent_path()) {
      is_suspect |= names(paths.operands, folder.parent_path());
    }
  }
  // A job's folder may hold links to its files.
  for (const std::string& operand : paths.operands) {
    for (const fs::path& file : FilesIn(operand, ignored)) {
      is_suspect |= fs::equivalent(file, output, ignored);
    }
  }
  return is_suspect && ReadsAsTrace(output);
}

// All its files, or none if any may be the user's own.
std::vector<fs::path> OlderFilesInFolder(const Command& command, const Paths& paths) {
  std::error_code ignored;
  std::vector<fs::path> files = FilesIn(paths.folder, ignored);
  std::erase_if(files,
                [](const fs::path& file) { return file.filename().string().starts_with('.'); });
  const bool are_older = std::ranges::all_of(files, [&](const fs::path& file) {
    return fs::is_regular_file(fs::symlink_status(file, ignored)) &&
           command.folder_output.writes(file, paths.operands);
  });
  return are_older ? files : std::vector<fs::path>();
}

}  // namespace

void RemoveStaleOutputs(const Command& command, std::span<const std::string> words) {
  Paths paths = SortWords(command, words);
  for (const fs::path& file : OlderFilesInFolder(command, paths)) paths.outputs.push_back(file);
  for (const std::string& output : paths.outputs) {
    if (Output::WouldReplace(output) && !MayBeInput(output, paths)) Output::RemoveOlder(output);
  }
}

}  // namespace racecheck::cli
