// A read-only JSON value of a model's files. No accessor fails: what is absent, or of another type,
// reads as null, empty or nullopt. A value keeps its document alive. Looking up a key is O(n), and
// of two equal keys the last counts.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/json.h"

namespace racecheck::runtime {

class Json {
 public:
  static absl::StatusOr<Json> Parse(std::string_view text);
  static absl::StatusOr<Json> Load(const std::string& path);
  // Null if there is no such file.
  static absl::StatusOr<Json> LoadIfPresent(const std::string& path);

  bool is_null() const { return node_ == nullptr || Is(JsonNode::Type::kNull); }
  std::optional<bool> Bool() const;
  std::optional<int64_t> Int() const;
  std::optional<double> Number() const;
  std::optional<std::string> String() const;
  bool IsTrue() const { return Bool().value_or(false); }
  std::string Text() const { return String().value_or(""); }

  Json operator[](std::string_view key) const;
  std::vector<Json> Items() const;
  std::map<std::string, Json> Members() const;

  // This value, unless it is null.
  Json Or(const Json& other) const { return is_null() ? other : *this; }

 private:
  bool Is(JsonNode::Type type) const { return node_ != nullptr && node_->type == type; }
  Json Child(const JsonNode& node) const;

  std::shared_ptr<const JsonNode> node_;
};

}  // namespace racecheck::runtime
