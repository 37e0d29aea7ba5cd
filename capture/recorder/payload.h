// A protobuf message being encoded. It is one flat buffer, used again for each op, and a field
// costs one bounds check: std::string's push_back, as protozero's writers use it, is several times
// slower than libprotobuf.
#pragma once

#include <cstdint>
#include <optional>
#include <protozero/types.hpp>
#include <protozero/varint.hpp>
#include <string_view>
#include <vector>

namespace racecheck::capture {

class Payload {
 public:
  Payload() = default;
  Payload(const Payload&) = delete;
  Payload& operator=(const Payload&) = delete;

  std::string_view bytes() const { return {buffer_.data(), size()}; }
  void Clear() { end_ = buffer_.data(); }

  // An integer, bool, enum or id that has presence: it is written even if zero.
  template <typename T>
  [[gnu::always_inline]] void Present(uint32_t number, T value) {
    char* at = Reserve(kMaxFieldBytes);
    at = PutVarint(at, Tag(number, protozero::pbf_wire_type::varint));
    Commit(PutVarint(at, static_cast<uint64_t>(value)));
  }

  template <typename T>
  [[gnu::always_inline]] void Number(uint32_t number, T value) {
    if (value != T{}) Present(number, value);
  }

  template <typename T>
  [[gnu::always_inline]] void Number(uint32_t number, const std::optional<T>& value) {
    if (value) Present(number, *value);
  }

  void Fixed64(uint32_t number, uint64_t value);

  // proto3 parsers refuse a whole message for one string that is not UTF-8, and file names or keys
  // made from handles need not be. Such bytes are spelt \xNN, so that different keys still differ.
  void PresentText(uint32_t number, std::string_view text);

  void Text(uint32_t number, std::string_view text) {
    if (!text.empty()) PresentText(number, text);
  }

  template <typename Range, typename ToVarint>
  void Packed(uint32_t number, const Range& values, ToVarint to_varint) {
    if (values.empty()) return;
    Nested(number, [&] {
      char* at = Reserve(values.size() * protozero::max_varint_length);
      for (const auto& value : values) at = PutVarint(at, to_varint(value));
      Commit(at);
    });
  }

  template <typename Range>
  void Packed(uint32_t number, const Range& values) {
    Packed(number, values, [](auto value) { return static_cast<uint64_t>(value); });
  }

  // Whatever `write` adds goes inside the field. It is moved only if its length needs two bytes.
  template <typename Write>
  [[gnu::always_inline]] void Nested(uint32_t number, Write write) {
    char* const at = Reserve(kMaxFieldBytes);
    Commit(PutVarint(at, Tag(number, protozero::pbf_wire_type::length_delimited)) + 1);
    const size_t start = size();
    write();
    if (const size_t length = size() - start; length < kOneByteLimit) {
      buffer_[start - 1] = static_cast<char>(length);
    } else {
      InsertLongLength(start);
    }
  }

 private:
  static constexpr size_t kMaxFieldBytes = 2 * protozero::max_varint_length;
  static constexpr uint64_t kOneByteLimit = 0x80;

  static constexpr uint64_t Tag(uint32_t number, protozero::pbf_wire_type type) {
    return number << 3 | static_cast<uint32_t>(type);
  }

  static char* PutVarint(char* at, uint64_t value) {
    if (value < kOneByteLimit) [[likely]] {
      *at = static_cast<char>(value);
      return at + 1;
    }
    return at + protozero::add_varint_to_buffer(at, value);
  }

  size_t size() const { return static_cast<size_t>(end_ - buffer_.data()); }

  // Where to write up to `count` more bytes; Commit then takes the end of those written.
  char* Reserve(size_t count) {
    if (static_cast<size_t>(buffer_.data() + buffer_.size() - end_) < count) [[unlikely]]
      Grow(count);
    return end_;
  }
  void Commit(char* end) { end_ = end; }

  void Grow(size_t count);
  void Append(std::string_view bytes);
  void InsertLongLength(size_t start);

  std::vector<char> buffer_;
  char* end_ = nullptr;  // Of the message, in `buffer_`.
};

}  // namespace racecheck::capture
