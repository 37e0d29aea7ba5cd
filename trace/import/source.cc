#include "trace/import/source.h"

#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "absl/strings/ascii.h"

namespace racecheck::trace {
namespace {

template <class Number>
std::optional<Number> Parse(std::string_view text) {
  const bool hex = text.starts_with("0x");
  if (hex) text.remove_prefix(2);
  Number number = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number, hex ? 16 : 10);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

}  // namespace

Source::Source(std::string name, std::string utf8)
    : name_(std::move(name)), text_(std::move(utf8)), line_starts_{0} {
  size_t size = 0;
  char previous = '\0';
  for (const char byte : text_) {
    if (std::exchange(previous, byte) == '\r' && byte == '\n') continue;
    text_[size++] = byte == '\r' ? '\n' : byte;
    if (byte == '\r' || byte == '\n') line_starts_.push_back(size);
  }
  text_.resize(size);
}

std::string_view Source::Line(size_t number) const {
  const size_t begin = line_starts_[number - 1];
  const size_t end = number < line_count() ? line_starts_[number] - 1 : text_.size();
  return text().substr(begin, end - begin);
}

size_t Source::LineAt(size_t offset) const {
  return std::ranges::upper_bound(line_starts_, offset) - line_starts_.begin();
}

std::string_view Trim(std::string_view text) {
  const absl::string_view trimmed = absl::StripAsciiWhitespace(ForAbsl(text));
  return {trimmed.data(), trimmed.size()};
}

std::optional<uint64_t> ParseUnsigned(std::string_view text) { return Parse<uint64_t>(Trim(text)); }

std::optional<int64_t> ParseSigned(std::string_view text) { return Parse<int64_t>(Trim(text)); }

std::string Excerpt(std::string_view text) {
  constexpr size_t kMaxBytes = 40;
  return absl::StrCat("\"", ValidUtf8(text.substr(0, kMaxBytes)),
                      text.size() > kMaxBytes ? "...\"" : "\"");
}

std::string ValidUtf8(std::string_view text) {
  std::string valid(text);
  for (size_t at = 0; at < valid.size();) {
    utf8proc_int32_t code = 0;
    const auto size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(valid.data() + at),
                                       static_cast<utf8proc_ssize_t>(valid.size() - at), &code);
    if (size < 1) valid[at] = '?';
    at += std::max<utf8proc_ssize_t>(size, 1);
  }
  return valid;
}

}  // namespace racecheck::trace
