// A read-only JSON value that keeps the parser's templates out of other files. No accessor fails:
// what is absent, or of another type, reads as null, empty or nullopt. A value keeps its document
// alive. Looking up a key is O(log n).
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace racecheck::runtime {

class Json {
 public:
  static absl::StatusOr<Json> Parse(std::string_view text);
  static absl::StatusOr<Json> Load(const std::string& path);
  // Null if there is no such file.
  static absl::StatusOr<Json> LoadIfPresent(const std::string& path);

  bool is_null() const;
  std::optional<bool> Bool() const;
  std::optional<int64_t> Int() const;
  std::optional<double> Number() const;
  std::optional<std::string> String() const;
  bool IsTrue() const { return Bool().value_or(false); }
  std::string Text() const { return String().value_or(""); }

  Json operator[](std::string_view key) const;
  std::vector<Json> Items() const;
  std::vector<std::pair<std::string, Json>> Members() const;

  // This value, unless it is null.
  Json Or(const Json& other) const { return is_null() ? other : *this; }

 private:
  Json Child(const void* value) const;

  std::shared_ptr<const void> value_;
};

}  // namespace racecheck::runtime
