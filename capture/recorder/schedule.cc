#include "capture/recorder/schedule.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <set>
#include <string_view>
#include <system_error>

#include "common/line_file.h"

namespace racecheck::capture {
namespace {

bool TakeNumber(std::string_view& text, uint64_t& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  text.remove_prefix(end - text.data());
  return error == std::errc();
}

bool Take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// Returns what is wrong with the line, if anything is.
std::optional<std::string> ParseEntry(std::string_view line, ScheduledOp& entry) {
  auto& [index, inner] = entry.number;
  bool valid = TakeNumber(line, index);
  if (valid && Take(line, ":")) return "it orders several processes, and a gate holds only one";
  if (valid && Take(line, ".")) valid = TakeNumber(line, inner);
  if (!valid || (!line.empty() && line[0] != ' ' && line[0] != '\t')) {
    return "expected an op's number, such as 120 or 120.3, and perhaps its site";
  }
  entry.site = line.substr(std::min(line.size(), line.find_first_not_of(" \t")));
  return std::nullopt;
}

}  // namespace

std::string AtLine(const std::string& path, int line, const std::string& fault) {
  return path + ": line " + std::to_string(line) + ": " + fault;
}

Result<std::vector<ScheduledOp>> ReadSchedule(const std::string& path) {
  const Result<std::string> bytes = ReadSmallFile(path);
  if (!bytes.ok()) return Error{path + ": cannot read: " + bytes.error().message};
  const LineFile file = ParseLineFile(DecodeText(*bytes), "schedule");
  if (file.fault) return Error{AtLine(path, file.fault->number, file.fault->text)};
  if (file.version == 0) return Error{path + ": it lacks the line `racecheck schedule 1`"};
  std::vector<ScheduledOp> schedule;
  std::set<OpNumber> listed;
  for (const LineFile::Line& line : file.entries) {
    ScheduledOp& entry = schedule.emplace_back(ScheduledOp{.line = line.number});
    std::optional<std::string> fault = ParseEntry(line.text, entry);
    if (!fault && !listed.insert(entry.number).second) fault = "this op is listed twice";
    if (fault) return Error{AtLine(path, line.number, *fault)};
  }
  return schedule;
}

}  // namespace racecheck::capture
