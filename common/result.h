// A value or the reason that there is none. It stands for absl::StatusOr in code that links into
// probes, where Abseil may not go.
#pragma once

#include <string>
#include <utility>
#include <variant>

namespace racecheck {

struct Error {
  std::string message;  // One line, which names the cause.
};

template <typename T>
class [[nodiscard]] Result {
 public:
  Result(T value) : held_(std::move(value)) {}      // NOLINT(google-explicit-constructor)
  Result(Error error) : held_(std::move(error)) {}  // NOLINT(google-explicit-constructor)

  bool ok() const { return held_.index() == 0; }
  const Error& error() const { return *std::get_if<1>(&held_); }

  T& operator*() { return *std::get_if<0>(&held_); }
  const T& operator*() const { return *std::get_if<0>(&held_); }
  T* operator->() { return std::get_if<0>(&held_); }
  const T* operator->() const { return std::get_if<0>(&held_); }

 private:
  std::variant<T, Error> held_;
};

}  // namespace racecheck
