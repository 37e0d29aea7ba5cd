#include "checker/triage/lines.h"

#include <utf8proc.h>

#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/status.h"

namespace racecheck::checker {
namespace {

bool IsUtf8(const std::string& text) {
  return utf8proc_decompose(reinterpret_cast<const uint8_t*>(text.data()),
                            static_cast<utf8proc_ssize_t>(text.size()), nullptr, 0,
                            utf8proc_option_t{}) >= 0;
}

}  // namespace

absl::Status Line::Error(std::string_view cause) const {
  return InvalidInput(source, ": ", std::string(cause));
}

absl::StatusOr<std::vector<Line>> EntriesOf(const std::string& name, std::string_view bytes,
                                            std::string_view format, int newest_version) {
  DecodedText text = DecodeText(bytes);
  // Pasting from a page, or joining files, brings no-break spaces with and without width.
  absl::StrReplaceAll({{"\u00a0", " "}, {"\ufeff", ""}}, &text.utf8);
  LineFile file = ParseLineFile(text, format, newest_version);
  if (file.fault) return InvalidInput(name, ":", file.fault->number, ": ", file.fault->text);
  std::vector<Line> lines;
  for (LineFile::Line& entry : file.entries) {
    lines.push_back({absl::StrCat(name, ":", entry.number), std::move(entry.text), entry.version});
    if (!IsUtf8(lines.back().text))
      return lines.back().Error("the text is not UTF-8; save it as UTF-8");
  }
  return lines;
}

absl::StatusOr<std::string> ReadSmallFile(const std::string& path) {
  Result<std::string> bytes = racecheck::ReadSmallFile(path);
  if (!bytes.ok()) return InvalidInput(path, ": ", bytes.error().message);
  return std::move(*bytes);
}

}  // namespace racecheck::checker
