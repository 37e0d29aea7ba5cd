#include "capture/lower/sites/symbolizer.h"

#include <algorithm>
#include <charconv>
#include <string_view>
#include <utility>

#include "common/spawn.h"

namespace racecheck::lower {
namespace {

// Keeps a command line well within the system's limit.
constexpr size_t kAddressesPerRun = 20000;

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
    // An empty environment keeps out the probes, if this process has them, and any debuginfod
    // server.
    Invocation tool = {
        .words = std::move(words), .inherits_variables = false, .streams = {"", "", "/dev/null"}};
    absl::StatusOr<std::string> output;
    // LLVM's comes first, since GNU's can misname the files of DWARF 5.
    for (const char* program : {"llvm-addr2line", "addr2line"}) {
      tool.words[0] = program;
      if (!output.ok()) output = OutputOf(tool);
    }
    if (!output.ok()) return false;
    Parse(*output, frames);
  }
  return true;
}

}  // namespace racecheck::lower
