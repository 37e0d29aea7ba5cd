#include "capture/lower/sites/symbolizer.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"

namespace racecheck::lower {
namespace {

// Nothing lies there, so its answer shows where the one before it has ended.
constexpr std::string_view kNoAddress = "0xfffffffffffffff0";

// GNU's addr2line can give a unit's name for its first file. nvcc names the unit of engine.cu
// /tmp/tmpxft_0000abcd_00000000-6_engine.cudafe1.cpp.
std::string SourceOf(std::string_view file) {
  constexpr std::string_view kEnding = "dafe1.cpp";
  const size_t stem = file.find('_', file.find('-', file.rfind("tmpxft_")));
  if (stem == std::string_view::npos || !file.ends_with(kEnding)) return std::string(file);
  file.remove_suffix(kEnding.size());
  return std::string(file.substr(stem + 1));
}

// "FILE:LINE (discriminator N)".
void TakePlace(std::string_view place, SourceFrame& frame) {
  const size_t colon = place.rfind(':');
  if (colon == std::string_view::npos) return;
  std::from_chars(place.data() + colon + 1, place.data() + place.size(), frame.line);
  if (frame.line != 0 && !place.starts_with("??")) frame.file = SourceOf(place.substr(0, colon));
}

// The answer repeats the address, and then has two lines for each frame. Nothing if it breaks off.
std::optional<std::vector<SourceFrame>> Ask(Coprocess& addr2line, uint64_t address) {
  addr2line.Ask(absl::StrCat("0x", absl::Hex(address), "\n", std::string(kNoAddress), "\n"));
  std::vector<SourceFrame> frames;
  addr2line.ReadLine();
  while (true) {
    const std::optional<std::string> function = addr2line.ReadLine();
    const std::optional<std::string> place = addr2line.ReadLine();
    if (!function || !place) return std::nullopt;
    if (*function == kNoAddress) break;
    if (*function != "??") TakePlace(*place, frames.emplace_back(SourceFrame{*function}));
  }
  addr2line.ReadLine();
  return frames;
}

std::unique_ptr<Coprocess> StartAddr2line(const std::string& path) {
  // An empty environment keeps out the probes, if this process has them, and any debuginfod server.
  Invocation tool = {.words = {"", "-a", "-f", "-i", "-C", "-e", path},
                     .inherits_variables = false,
                     .streams = {"", "", "/dev/null"}};
  // LLVM's comes first, since GNU's can misname the files of DWARF 5.
  for (const char* program : {"llvm-addr2line", "addr2line"}) {
    tool.words[0] = program;
    if (auto started = Coprocess::Start(tool); started.ok()) return *std::move(started);
  }
  return nullptr;
}

}  // namespace

const std::vector<SourceFrame>& Symbolizer::FramesAt(const std::string& path, uint64_t address) {
  File& file = files_[path];
  const auto [entry, is_new] = file.frames.try_emplace(address);
  if (!is_new || file.is_unreadable) return entry->second;
  std::error_code ignored;
  if (file.addr2line == nullptr && std::filesystem::is_regular_file(path, ignored)) {
    file.addr2line = StartAddr2line(path);
    lacks_addr2line_ |= file.addr2line == nullptr;
  }
  const auto frames = file.addr2line == nullptr ? std::nullopt : Ask(*file.addr2line, address);
  file.is_unreadable = !frames;
  if (frames) entry->second = *frames;
  return entry->second;
}

void Symbolizer::Rest() {
  for (auto& [path, file] : files_) file.addr2line.reset();
}

}  // namespace racecheck::lower
