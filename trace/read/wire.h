// A cursor over the fields of one message, which reads them as libprotobuf would: repeated numbers
// may be packed or not, and strings must be UTF-8. It throws on malformed bytes; see invalid.h.
//
// protozero decodes the long varints and skips unknown fields. Its own pbf_reader validates each
// tag before the caller's switch does, and lives in memory; this cursor stays in registers.
#pragma once

#include <endian.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <protozero/types.hpp>
#include <string_view>

namespace racecheck::trace {

// Case labels for Wire::tag().
constexpr uint32_t Varint(uint32_t number) {
  return protozero::tag_and_type(number, protozero::pbf_wire_type::varint);
}
constexpr uint32_t Fixed(uint32_t number) {
  return protozero::tag_and_type(number, protozero::pbf_wire_type::fixed64);
}
constexpr uint32_t Bytes(uint32_t number) {
  return protozero::tag_and_type(number, protozero::pbf_wire_type::length_delimited);
}

void RequireUtf8(std::string_view text);

class Wire {
 public:
  explicit Wire(std::string_view bytes) : at_(bytes.data()), end_(at_ + bytes.size()) {}

  // Moves to the next field. Its value must be read or skipped before the one after.
  bool Next() {
    if (at_ == end_) return false;
    field_ = at_;
    tag_ = Uint32();
    return true;
  }

  // Moves to the next field only if it has this one-byte tag. Its value must then be read.
  bool NextIs(uint32_t tag) {
    if (at_ == end_ || static_cast<uint8_t>(*at_) != tag) return false;
    ++at_;
    return true;
  }

  bool at_end() const { return at_ == end_; }
  uint32_t tag() const { return tag_; }
  uint32_t number() const { return tag_ >> 3; }

  uint64_t Uint64() {
    if (at_ != end_ && Byte(0) < 0x80) [[likely]] {
      return static_cast<uint8_t>(*at_++);
    }
    if (end_ - at_ >= 2 && Byte(1) < 0x80) {
      const uint64_t value = (Byte(0) & 0x7f) | Byte(1) << 7;
      at_ += 2;
      return value;
    }
    if (end_ - at_ >= 3 && Byte(2) < 0x80) {
      const uint64_t value = (Byte(0) & 0x7f) | (Byte(1) & 0x7f) << 7 | Byte(2) << 14;
      at_ += 3;
      return value;
    }
    const LongVarint varint = ReadLongVarint(at_, end_);
    at_ = varint.end;
    return varint.value;
  }
  uint32_t Uint32() { return static_cast<uint32_t>(Uint64()); }
  int32_t Enum() { return static_cast<int32_t>(Uint64()); }
  bool Bool() { return Uint64() != 0; }
  uint64_t Fixed64() {
    uint64_t value = 0;
    if (end_ - at_ < static_cast<ptrdiff_t>(sizeof value)) RejectOverrun();
    std::memcpy(&value, at_, sizeof value);
    at_ += sizeof value;
    return le64toh(value);
  }

  std::string_view Bytes() {
    const uint64_t size = Uint64();
    if (size > static_cast<uint64_t>(end_ - at_)) RejectOverrun();
    const std::string_view bytes(at_, size);
    at_ += size;
    return bytes;
  }
  std::string_view String() {
    const std::string_view text = Bytes();
    char bits = 0;
    for (const char byte : text) bits |= byte;
    if ((bits & 0x80) != 0) RequireUtf8(text);
    return text;
  }
  Wire Message() { return Wire(Bytes()); }

  // For a field whose tag is Varint(n) or Bytes(n).
  template <typename Add>
  void ForEachVarint(const Add& add) {
    if (tag_ == Varint(number())) {
      add(Uint64());
    } else {
      for (Wire packed = Message(); packed.at_ != packed.end_;) add(packed.Uint64());
    }
  }

  void Skip() { at_ = EndOfField(field_, end_); }

  // For a field that no case matched, in a message whose fields are numbered 1 to `last_known`.
  // Ignoring a known field of the wrong type could hide a finding.
  void SkipUnknown(uint32_t last_known) {
    if (number() <= last_known) RejectType();
    Skip();
  }

 private:
  struct LongVarint {
    uint64_t value;
    const char* end;
  };

  uint64_t Byte(int i) const { return static_cast<uint8_t>(at_[i]); }

  static LongVarint ReadLongVarint(const char* at, const char* end);
  static const char* EndOfField(const char* field, const char* end);
  [[noreturn]] static void RejectOverrun();
  [[noreturn]] static void RejectType();

  const char* at_;
  const char* end_;
  const char* field_ = nullptr;
  uint32_t tag_ = 0;
};

}  // namespace racecheck::trace
