#include "capture/lower/sites/symbolizer.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdio>
#include <optional>
#include <string_view>
#include <utility>

namespace racecheck::lower {
namespace {

// Keeps a command line well within the system's limit.
constexpr size_t kAddressesPerRun = 20000;

// What the program prints, or nothing if it cannot be started.
std::optional<std::string> OutputOf(std::vector<std::string>& words) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return std::nullopt;
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  // An empty environment keeps out the probes, if this process has them, and any debuginfod server.
  char* no_variables[] = {nullptr};
  const int error = posix_spawnp(&child, argv[0], &actions, nullptr, argv.data(), no_variables);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  std::string output;
  char block[1 << 14];
  for (ssize_t size = 0; (size = read(ends[0], block, sizeof block)) != 0;) {
    if (size < 0 && errno != EINTR) break;
    if (size > 0) output.append(block, size);
  }
  close(ends[0]);
  if (error != 0) return std::nullopt;
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  return output;
}

std::string_view TakeLine(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(text.size(), line.size() + 1));
  return line;
}

// GNU's addr2line can give a unit's name for its first file. nvcc names the unit of engine.cu
// /tmp/tmpxft_0000abcd_00000000-6_engine.cudafe1.cpp.
std::string SourceOf(std::string_view file) {
  constexpr std::string_view kEnding = "dafe1.cpp";
  const size_t stem = file.find('_', file.find('-', file.rfind("tmpxft_")));
  if (stem == std::string_view::npos || !file.ends_with(kEnding)) return std::string(file);
  file.remove_suffix(kEnding.size());
  return std::string(file.substr(stem + 1));
}

// Each address is followed by pairs of lines: a function, then "FILE:LINE (discriminator N)".
void Parse(std::string_view output, SourceFrames& frames) {
  auto current = frames.end();
  while (!output.empty()) {
    const std::string_view line = TakeLine(output);
    if (line.starts_with("0x")) {
      uint64_t address = 0;
      std::from_chars(line.data() + 2, line.data() + line.size(), address, 16);
      current = frames.find(address);
      continue;
    }
    const std::string_view place = TakeLine(output);
    if (current == frames.end() || line == "??") continue;
    SourceFrame& frame = current->second.emplace_back(SourceFrame{std::string(line)});
    const size_t colon = place.rfind(':');
    if (colon == std::string_view::npos) continue;
    std::from_chars(place.data() + colon + 1, place.data() + place.size(), frame.line);
    if (frame.line != 0 && !place.starts_with("??")) frame.file = SourceOf(place.substr(0, colon));
  }
}

}  // namespace

bool Symbolize(const std::string& path, SourceFrames& frames) {
  for (auto next = frames.begin(); next != frames.end();) {
    std::vector<std::string> words = {"", "-a", "-f", "-i", "-C", "-e", path};
    for (size_t i = 0; i < kAddressesPerRun && next != frames.end(); ++i, ++next) {
      char digits[16];
      char* const end = std::to_chars(digits, digits + sizeof digits, next->first, 16).ptr;
      words.push_back(std::string("0x").append(digits, end));
    }
    std::optional<std::string> output;
    // LLVM's comes first, since GNU's can misname the files of DWARF 5.
    for (const char* program : {"llvm-addr2line", "addr2line"}) {
      words[0] = program;
      if (!output) output = OutputOf(words);
    }
    if (!output) return false;
    Parse(*output, frames);
  }
  return true;
}

}  // namespace racecheck::lower
