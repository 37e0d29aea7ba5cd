#include "capture/recorder/payload.h"

#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace racecheck::capture {
namespace {

size_t ValidPrefixLength(std::string_view text) {
  rapidjson::MemoryStream bytes(text.data(), text.size());
  size_t valid = 0;
  unsigned code_point = 0;
  while (valid < text.size() && rapidjson::UTF8<>::Decode(bytes, &code_point)) valid = bytes.Tell();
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
