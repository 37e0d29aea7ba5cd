#include "capture/recorder/schedule.h"

#include <cerrno>
#include <charconv>
#include <fstream>
#include <set>
#include <string_view>
#include <system_error>

namespace racecheck::capture {
namespace {

constexpr std::string_view kHeader = "racecheck schedule ";
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kSpaces = " \t\r";
constexpr size_t kMaxLineBytes = 1 << 16;

std::string_view Trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(kSpaces);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpaces) + 1 - first);
}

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

// These two return what is wrong with the line, or "".
std::string ParseHeader(std::string_view line) {
  uint64_t version = 0;
  if (!Take(line, kHeader) || !TakeNumber(line, version) || !line.empty()) {
    return "a schedule starts with the line \"racecheck schedule 1\"";
  }
  return version == 1 ? "" : "version " + std::to_string(version) + " is not known; this reads 1";
}

std::string ParseEntry(std::string_view line, Schedule::Entry& entry) {
  auto& [index, inner] = entry.number;
  bool valid = TakeNumber(line, index);
  if (valid && Take(line, ":")) return "it orders several processes, and a gate holds only one";
  if (valid && Take(line, ".")) valid = TakeNumber(line, inner);
  if (!valid || (!line.empty() && line[0] != ' ' && line[0] != '\t')) {
    return "expected an op's number, such as 120 or 120.3, and perhaps its site";
  }
  entry.site = Trimmed(line);
  return "";
}

}  // namespace

std::string AtLine(const std::string& path, int line, const std::string& fault) {
  return path + ": line " + std::to_string(line) + ": " + fault;
}

Schedule ReadSchedule(const std::string& path) {
  const auto unreadable = [&] {
    return Schedule{.error = path + ": cannot read: " + std::generic_category().message(errno)};
  };
  std::ifstream file(path);
  if (!file) return unreadable();
  Schedule schedule;
  std::set<OpNumber> listed;
  bool has_header = false;
  std::string buffer(kMaxLineBytes, '\0');
  for (int number = 1; !file.eof(); ++number) {
    file.getline(buffer.data(), std::ssize(buffer));
    if (file.bad()) return unreadable();
    std::string_view line(buffer.data(), file.gcount() - (file.good() ? 1 : 0));
    if (number == 1) Take(line, kByteOrderMark);
    line = Trimmed(line);
    std::string fault;
    if (file.fail() && !file.eof()) {
      fault = has_header ? "it is too long" : ParseHeader("");
    } else if (line.empty() || line[0] == '#') {
      continue;
    } else if (!std::exchange(has_header, true)) {
      fault = ParseHeader(line);
    } else {
      Schedule::Entry& entry = schedule.entries.emplace_back(Schedule::Entry{.line = number});
      fault = ParseEntry(line, entry);
      if (fault.empty() && !listed.insert(entry.number).second) fault = "this op is listed twice";
    }
    if (!fault.empty()) return {.error = AtLine(path, number, fault)};
  }
  return has_header ? schedule : Schedule{.error = path + ": " + ParseHeader("")};
}

}  // namespace racecheck::capture
