// Writes JSON as it goes, with the nesting of the calls. The text is safe to show on a terminal.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace racecheck::report {

class JsonWriter {
 public:
  enum class Layout : uint8_t { kCompact, kIndented };

  explicit JsonWriter(Layout layout);
  ~JsonWriter();

  JsonWriter& Key(std::string_view key);

  void Null();
  void Value(std::string_view text);
  template <std::integral T>
  void Value(T value) {
    if constexpr (std::same_as<T, bool>) {
      Bool(value);
    } else if constexpr (std::signed_integral<T>) {
      Signed(value);
    } else {
      Unsigned(value);
    }
  }

  template <class T>
  void Field(std::string_view key, const T& value) {
    Key(key).Value(value);
  }

  // `write` writes what goes inside.
  template <class Write>
  void Object(const Write& write) {
    Bracket('{');
    write();
    Bracket('}');
  }
  template <class Write>
  void Array(const Write& write) {
    Bracket('[');
    write();
    Bracket(']');
  }

  // An array with an object for each item, whose fields `write(item)` writes.
  template <class Items, class Write>
  void Objects(std::string_view key, const Items& items, const Write& write) {
    Key(key).Array([&] {
      for (const auto& item : items) Object([&] { write(item); });
    });
  }

  // Hands over the text since the last call, so that a long document can be streamed.
  std::string Take();
  size_t untaken_bytes() const;

 private:
  struct State;

  void Bool(bool value);
  void Signed(int64_t value);
  void Unsigned(uint64_t value);
  void Bracket(char bracket);

  std::unique_ptr<State> state_;
};

}  // namespace racecheck::report
