#include "capture/recorder/payload.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace racecheck::capture {
namespace {

// The length of the valid sequence that starts `text`, or 0: table 3-7 of the Unicode Standard.
size_t SequenceLength(std::string_view text) {
  const auto within = [text](size_t index, uint8_t low, uint8_t high) {
    if (index >= text.size()) return false;
    const auto byte = static_cast<uint8_t>(text[index]);
    return low <= byte && byte <= high;
  };
  const auto lead = static_cast<uint8_t>(text.front());
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  uint8_t low = 0x80;
  uint8_t high = 0xBF;
  if (lead == 0xE0) low = 0xA0;
  if (lead == 0xED) high = 0x9F;
  if (lead == 0xF0) low = 0x90;
  if (lead == 0xF4) high = 0x8F;
  if (!within(1, low, high)) return 0;
  if (lead < 0xE0) return 2;
  if (!within(2, 0x80, 0xBF)) return 0;
  if (lead < 0xF0) return 3;
  return within(3, 0x80, 0xBF) ? 4 : 0;
}

size_t ValidPrefixLength(std::string_view text) {
  size_t valid = 0;
  while (valid < text.size()) {
    const size_t length = SequenceLength(text.substr(valid));
    if (length == 0) break;
    valid += length;
  }
  return valid;
}

}  // namespace

void Payload::Fixed64(uint32_t number, uint64_t value) {
  char* at = PutVarint(Reserve(kMaxFieldBytes), Tag(number, protozero::pbf_wire_type::fixed64));
  for (size_t i = 0; i < sizeof(value); ++i) *at++ = static_cast<char>(value >> 8 * i);
  Commit(at);
}

void Payload::PresentText(uint32_t number, std::string_view text) {
  constexpr std::string_view kHexDigits = "0123456789abcdef";
  Nested(number, [&] {
    while (true) {
      const size_t valid = ValidPrefixLength(text);
      Append(text.substr(0, valid));
      if (valid == text.size()) return;
      const auto byte = static_cast<uint8_t>(text[valid]);
      const std::array escape = {'\\', 'x', kHexDigits[byte >> 4], kHexDigits[byte & 0xF]};
      Append({escape.data(), escape.size()});
      text.remove_prefix(valid + 1);
    }
  });
}

void Payload::Grow(size_t count) {
  const size_t used = size();
  buffer_.resize(2 * (used + count));
  end_ = buffer_.data() + used;
}

void Payload::Append(std::string_view bytes) {
  Commit(std::ranges::copy(bytes, Reserve(bytes.size())).out);
}

void Payload::InsertLongLength(size_t start) {
  const size_t length = size() - start;
  const auto shift = static_cast<size_t>(protozero::length_of_varint(length)) - 1;
  Commit(Reserve(shift) + shift);
  std::memmove(&buffer_[start + shift], &buffer_[start], length);
  PutVarint(&buffer_[start - 1], length);
}

}  // namespace racecheck::capture
