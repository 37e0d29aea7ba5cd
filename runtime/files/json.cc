#include "runtime/files/json.h"

#include <nlohmann/json.hpp>

#include "common/status.h"
#include "runtime/files/mapped_file.h"

namespace racecheck::runtime {
namespace {

const nlohmann::json& Unwrap(const std::shared_ptr<const void>& value) {
  static const nlohmann::json null;
  const auto* json = static_cast<const nlohmann::json*>(value.get());
  return json != nullptr ? *json : null;
}

// The library's message, less its error number and its quotation of the input, which can be huge.
std::string Cause(std::string_view message) {
  message.remove_prefix(message.find(' ') + 1);
  return std::string(message.substr(0, message.find("; last read")));
}

}  // namespace

absl::StatusOr<Json> Json::Parse(std::string_view text) {
  Json json;
  try {
    json.value_ = std::make_shared<nlohmann::json>(nlohmann::json::parse(text));
  } catch (const nlohmann::json::exception& error) {
    return InvalidInput("malformed JSON: ", Cause(error.what()));
  }
  return json;
}

absl::StatusOr<Json> Json::Load(const std::string& path) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  absl::StatusOr<Json> json = Parse(file.bytes());
  if (!json.ok()) return FailureAt(path, json.status());
  return json;
}

absl::StatusOr<Json> Json::LoadIfPresent(const std::string& path) {
  return FileExists(path) ? Load(path) : Json();
}

bool Json::is_null() const { return Unwrap(value_).is_null(); }

std::optional<bool> Json::Bool() const {
  if (!Unwrap(value_).is_boolean()) return std::nullopt;
  return Unwrap(value_).get<bool>();
}

std::optional<int64_t> Json::Int() const {
  const nlohmann::json& value = Unwrap(value_);
  if (!value.is_number_integer()) return std::nullopt;
  if (value.is_number_unsigned() && !std::in_range<int64_t>(value.get<uint64_t>())) {
    return std::nullopt;
  }
  return value.get<int64_t>();
}

std::optional<double> Json::Number() const {
  if (!Unwrap(value_).is_number()) return std::nullopt;
  return Unwrap(value_).get<double>();
}

std::optional<std::string> Json::String() const {
  if (!Unwrap(value_).is_string()) return std::nullopt;
  return Unwrap(value_).get<std::string>();
}

Json Json::operator[](std::string_view key) const {
  const auto found = Unwrap(value_).find(key);
  return found == Unwrap(value_).end() ? Json() : Child(&*found);
}

std::vector<Json> Json::Items() const {
  std::vector<Json> items;
  if (!Unwrap(value_).is_array()) return items;
  for (const nlohmann::json& item : Unwrap(value_)) items.push_back(Child(&item));
  return items;
}

std::vector<std::pair<std::string, Json>> Json::Members() const {
  std::vector<std::pair<std::string, Json>> members;
  if (!Unwrap(value_).is_object()) return members;
  for (const auto& [key, value] : Unwrap(value_).get_ref<const nlohmann::json::object_t&>()) {
    members.emplace_back(key, Child(&value));
  }
  return members;
}

Json Json::Child(const void* value) const {
  Json child;
  child.value_ = std::shared_ptr<const void>(value_, value);
  return child;
}

}  // namespace racecheck::runtime
