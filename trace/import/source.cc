#include "trace/import/source.h"

#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "absl/strings/ascii.h"

namespace racecheck::trace {
namespace {

using namespace std::string_view_literals;

struct WideEncoding {
  std::string_view mark;
  size_t width;
  bool big_endian;
};

// UTF-32 first: its little-endian mark begins with that of UTF-16.
constexpr WideEncoding kWideEncodings[] = {{"\xff\xfe\0\0"sv, 4, false},
                                           {"\0\0\xfe\xff"sv, 4, true},
                                           {"\xff\xfe"sv, 2, false},
                                           {"\xfe\xff"sv, 2, true}};

uint32_t UnitAt(std::string_view bytes, size_t at, const WideEncoding& encoding) {
  uint32_t unit = 0;
  for (size_t i = 0; i < encoding.width; ++i) {
    const size_t place = encoding.big_endian ? i : encoding.width - 1 - i;
    unit = unit << 8 | static_cast<uint8_t>(bytes[at + place]);
  }
  return unit;
}

bool BeginsWithAscii(std::string_view bytes, const WideEncoding& encoding) {
  if (bytes.size() < 2 * encoding.width) return false;
  const auto is_ascii = [](uint32_t unit) { return unit > 0 && unit < 0x80; };
  return is_ascii(UnitAt(bytes, 0, encoding)) && is_ascii(UnitAt(bytes, encoding.width, encoding));
}

// Not iconv, which loads its converters from shared libraries, and `racecheck` is static.
std::string Narrow(std::string_view bytes, const WideEncoding& encoding) {
  std::string text;
  for (size_t at = 0; at + encoding.width <= bytes.size(); at += encoding.width) {
    uint32_t code = UnitAt(bytes, at, encoding);
    if (encoding.width == 2 && (code & 0xfc00) == 0xd800 && at + 4 <= bytes.size()) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10) + (UnitAt(bytes, at, encoding) & 0x3ff);
    }
    utf8proc_uint8_t encoded[4];
    const auto size = utf8proc_encode_char(static_cast<int32_t>(code), encoded);
    text.append(encoded, encoded + size);
  }
  return text;
}

std::string Decode(std::string_view bytes) {
  for (const WideEncoding& encoding : kWideEncodings) {
    if (bytes.starts_with(encoding.mark)) return Narrow(bytes.substr(encoding.width), encoding);
    if (BeginsWithAscii(bytes, encoding)) return Narrow(bytes, encoding);
  }
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  return std::string(bytes);
}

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

Source::Source(std::string name, std::string_view bytes)
    : name_(std::move(name)), text_(Decode(bytes)), line_starts_{0} {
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
