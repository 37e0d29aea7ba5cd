#include "runtime/files/json.h"

#include <utility>

#include "absl/strings/numbers.h"
#include "common/status.h"
#include "runtime/files/model_file.h"

namespace racecheck::runtime {

using Type = JsonNode::Type;

absl::StatusOr<Json> Json::Parse(std::string_view text) {
  ASSIGN_OR_RETURN(JsonNode root, ParseJson(text, JsonDialect::kStandard));
  Json json;
  json.node_ = std::make_shared<JsonNode>(std::move(root));
  return json;
}

absl::StatusOr<Json> Json::Load(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadModelText(path));
  absl::StatusOr<Json> json = Parse(text);
  RETURN_IF_ERROR(FailureAt(path, json.status()));
  return json;
}

absl::StatusOr<Json> Json::LoadIfPresent(const std::string& path) {
  return FileExists(path) ? Load(path) : Json();
}

std::optional<bool> Json::Bool() const {
  return Is(Type::kBool) ? std::optional(node_->text == "true") : std::nullopt;
}

std::optional<int64_t> Json::Int() const {
  if (int64_t value = 0; Is(Type::kNumber) && absl::SimpleAtoi(node_->text, &value)) return value;
  return std::nullopt;
}

std::optional<double> Json::Number() const {
  if (double value = 0; Is(Type::kNumber) && absl::SimpleAtod(node_->text, &value)) return value;
  return std::nullopt;
}

std::optional<std::string> Json::String() const {
  return Is(Type::kString) ? std::optional(node_->text) : std::nullopt;
}

Json Json::operator[](std::string_view key) const {
  Json found;
  if (!Is(Type::kObject)) return found;
  for (const JsonNode& member : node_->children) {
    if (member.key == key) found = Child(member);
  }
  return found;
}

std::vector<Json> Json::Items() const {
  std::vector<Json> items;
  if (!Is(Type::kArray)) return items;
  for (const JsonNode& item : node_->children) items.push_back(Child(item));
  return items;
}

std::map<std::string, Json> Json::Members() const {
  std::map<std::string, Json> members;
  if (!Is(Type::kObject)) return members;
  for (const JsonNode& member : node_->children) members[member.key] = Child(member);
  return members;
}

Json Json::Child(const JsonNode& node) const {
  Json child;
  child.node_ = std::shared_ptr<const JsonNode>(node_, &node);
  return child;
}

}  // namespace racecheck::runtime
