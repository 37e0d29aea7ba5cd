#include "checker/triage/lines.h"

#include <utf8proc.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "checker/report/words.h"
#include "trace/open/open.h"

namespace racecheck::checker {
namespace {

constexpr const char* kVersion = "1";
constexpr size_t kMaxFileBytes = size_t{64} << 20;

bool IsUtf8(const std::string& text) {
  return utf8proc_decompose(reinterpret_cast<const uint8_t*>(text.data()),
                            static_cast<utf8proc_ssize_t>(text.size()), nullptr, 0,
                            utf8proc_option_t{}) >= 0;
}

absl::Status CheckVersion(const Line& line, const std::vector<std::string>& words,
                          std::string_view format) {
  if (words.size() != 3 || words[0] != "racecheck" || words[1] != format) {
    return line.Error(
        absl::StrCat("a ", View(format), " file begins with the line `", VersionLine(format), "`"));
  }
  if (words[2] == kVersion) return absl::OkStatus();
  return line.Error(
      absl::StrCat("it has version ", words[2], ", and this racecheck reads version ", kVersion));
}

}  // namespace

absl::Status Line::Error(std::string_view cause) const {
  return absl::InvalidArgumentError(absl::StrCat(source, ": ", View(cause)));
}

std::string VersionLine(std::string_view format) {
  return absl::StrCat("racecheck ", View(format), " ", kVersion);
}

absl::StatusOr<std::vector<Line>> EntriesOf(const std::string& name, std::string_view text,
                                            std::string_view format) {
  // Opening text as a trace refuses the encodings that traces do, in the same words.
  if (const absl::Status status = trace::MemoryInput(name, std::string(text))->Open().status();
      !status.ok()) {
    return Line{name}.Error(std::string(status.message()));
  }
  // Text pasted from a page brings no-break spaces.
  const std::string plain = absl::StrReplaceAll(
      View(text), {{"\xef\xbb\xbf", ""}, {"\r\n", "\n"}, {"\r", "\n"}, {"\xc2\xa0", " "}});
  std::vector<Line> entries;
  bool has_version = false;
  int number = 0;
  for (const absl::string_view raw : absl::StrSplit(plain, '\n')) {
    Line line{absl::StrCat(name, ":", ++number), std::string(absl::StripAsciiWhitespace(raw))};
    if (line.text.empty() || line.text.starts_with('#')) continue;
    if (line.text.find('\x1b') != std::string::npos) {
      return line.Error("it has a terminal's colour codes; save it as plain text");
    }
    if (!IsUtf8(line.text)) return line.Error("the text is not UTF-8; save it as UTF-8");
    const std::vector<std::string> words =
        absl::StrSplit(line.text, absl::ByAnyChar(" \t\v\f"), absl::SkipEmpty());
    if (has_version && words[0] != "racecheck") {
      entries.push_back(std::move(line));
      continue;
    }
    if (absl::Status status = CheckVersion(line, words, format); !status.ok()) return status;
    has_version = true;
  }
  return entries;
}

absl::StatusOr<std::string> ReadSmallFile(const std::string& path) {
  const auto failure = [&] { return Line{path}.Error(std::generic_category().message(errno)); };
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file) return failure();
  std::string text;
  std::array<char, size_t{1} << 14> block{};
  while (const size_t got = std::fread(block.data(), 1, block.size(), file.get())) {
    text.append(block.data(), got);
    if (text.size() > kMaxFileBytes) {
      return Line{path}.Error(
          absl::StrCat("it is past the limit of ", kMaxFileBytes >> 20, " MiB"));
    }
  }
  if (std::ferror(file.get()) != 0) return failure();
  return text;
}

}  // namespace racecheck::checker
