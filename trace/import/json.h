// A JSON document in which every value knows its line and its key, so that a wrong or missing one
// is refused by name. Comments and trailing commas are allowed.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/json.h"
#include "trace/import/source.h"

namespace racecheck::trace {

// Each accessor throws a Refusal if the value is not of its type.
class Json {
 public:
  // `source` must outlive the value.
  static Json Parse(const Source& source);

  // A member that is null counts as absent.
  const Json* Find(std::string_view key) const;
  const Json& operator[](std::string_view key) const;

  std::span<const Json> Items() const;
  const std::string& String() const;
  // Either may be written as a string.
  uint64_t Unsigned(uint64_t most = UINT64_MAX) const;
  int64_t Signed() const;

  // For members that may be absent.
  std::span<const Json> ItemsOf(std::string_view key) const;
  uint64_t UnsignedOr(std::string_view key, uint64_t absent, uint64_t most = UINT64_MAX) const;
  bool IsTrue(std::string_view key) const;

  size_t line() const { return line_; }

  template <class... Parts>
  [[noreturn]] void Reject(const Parts&... cause) const {
    source_->Reject(line_, cause...);
  }

 private:
  using Type = JsonNode::Type;

  Json(const Source& source, JsonNode node);

  [[noreturn]] void RejectAsNot(const std::string& expected) const;

  const Source* source_ = nullptr;
  uint32_t line_ = 0;
  Type type_ = Type::kNull;
  std::string key_;   // An array's items have the array's.
  std::string text_;  // Of a scalar.
  std::vector<Json> children_;
};

}  // namespace racecheck::trace
