#include "common/line_file.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

namespace racecheck {
namespace {

constexpr std::string_view kSpaces = " \t\v\f";
constexpr size_t kMaxFileMebibytes = 64;

std::string_view Trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kSpaces)));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

std::string_view TakeLine(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  if (!text.empty()) text.remove_prefix(text.starts_with("\r\n") ? 2 : 1);
  return Trimmed(line);
}

std::string_view TakeWord(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find_first_of(kSpaces));
  text = Trimmed(text.substr(word.size()));
  return word;
}

// Returns what is wrong with the line, if anything is.
std::optional<std::string> AddLine(int number, std::string_view line, std::string_view format,
                                   int newest_version, LineFile& file) {
  if (line.empty() || line.starts_with('#')) return std::nullopt;
  if (line.find('\x1b') != std::string_view::npos) {
    return "it has a terminal's colour codes; save it as plain text";
  }
  std::string_view rest = line;
  const bool is_version = TakeWord(rest) == "racecheck";
  if (!is_version && file.version != 0) {
    file.entries.push_back({number, std::string(line), file.version});
    return std::nullopt;
  }
  if (!is_version || TakeWord(rest) != format || rest.empty()) {
    return "a " + std::string(format) + " file begins with the line `" +
           VersionLine(format, newest_version) + "`";
  }
  for (file.version = newest_version; file.version > 0; --file.version) {
    if (rest == std::to_string(file.version)) return std::nullopt;
  }
  return "it has version " + std::string(rest) + ", and this racecheck reads " +
         (newest_version > 1 ? "up to version " : "version ") + std::to_string(newest_version);
}

}  // namespace

std::string VersionLine(std::string_view format, int version) {
  return "racecheck " + std::string(format) + " " + std::to_string(version);
}

LineFile ParseLineFile(const DecodedText& text, std::string_view format, int newest_version) {
  if (text.failed) {
    return {.fault = {{static_cast<int>(std::ranges::count(text.utf8, '\n')) + 1, kUndecodable}}};
  }
  LineFile file;
  std::string_view rest = text.utf8;
  for (int number = 1; !rest.empty(); ++number) {
    const std::optional<std::string> cause =
        AddLine(number, TakeLine(rest), format, newest_version, file);
    if (cause) return {.fault = {{number, *cause}}};
  }
  return file;
}

Result<std::string> ReadSmallFile(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  std::string bytes;
  std::array<char, size_t{1} << 14> block{};
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    bytes.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
    if (bytes.size() > kMaxFileMebibytes << 20) {
      return Error{"it is past the limit of " + std::to_string(kMaxFileMebibytes) + " MiB"};
    }
  }
  if (file && std::ferror(file.get()) == 0) return bytes;
  return Error{std::generic_category().message(errno)};
}

}  // namespace racecheck
