#include "runtime/files/json.h"

#include <rapidjson/document.h>
#include <rapidjson/error/en.h>

#include "runtime/files/mapped_file.h"
#include "runtime/status.h"

namespace racecheck::runtime {
namespace {

const rapidjson::Value& Unwrap(const std::shared_ptr<const void>& value) {
  static const rapidjson::Value null;
  return value != nullptr ? *static_cast<const rapidjson::Value*>(value.get()) : null;
}

std::string_view View(const rapidjson::Value& string) {
  return {string.GetString(), string.GetStringLength()};
}

}  // namespace

absl::StatusOr<Json> Json::Parse(std::string_view text) {
  // Iterative, so that deep nesting cannot overflow the stack. Python writes NaN and Infinity.
  constexpr unsigned kFlags = rapidjson::kParseIterativeFlag | rapidjson::kParseFullPrecisionFlag |
                              rapidjson::kParseNanAndInfFlag |
                              rapidjson::kParseValidateEncodingFlag;
  const auto document = std::make_shared<rapidjson::Document>();
  if (document->Parse<kFlags>(text.data(), text.size()).HasParseError()) {
    return Invalid("malformed JSON at byte ", document->GetErrorOffset(), ": ",
                   rapidjson::GetParseError_En(document->GetParseError()));
  }
  Json json;
  json.value_ = std::static_pointer_cast<const rapidjson::Value>(document);
  return json;
}

absl::StatusOr<Json> Json::Load(const std::string& path) {
  RUNTIME_ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  absl::StatusOr<Json> json = Parse(file.bytes());
  if (!json.ok()) return At(path, json.status());
  return json;
}

absl::StatusOr<Json> Json::LoadIfPresent(const std::string& path) {
  return FileExists(path) ? Load(path) : Json();
}

bool Json::is_null() const { return Unwrap(value_).IsNull(); }

std::optional<bool> Json::Bool() const {
  if (!Unwrap(value_).IsBool()) return std::nullopt;
  return Unwrap(value_).GetBool();
}

std::optional<int64_t> Json::Int() const {
  if (!Unwrap(value_).IsInt64()) return std::nullopt;
  return Unwrap(value_).GetInt64();
}

std::optional<double> Json::Number() const {
  if (!Unwrap(value_).IsNumber()) return std::nullopt;
  return Unwrap(value_).GetDouble();
}

std::optional<std::string> Json::String() const {
  if (!Unwrap(value_).IsString()) return std::nullopt;
  return std::string(View(Unwrap(value_)));
}

Json Json::operator[](std::string_view key) const {
  if (!Unwrap(value_).IsObject()) return {};
  for (const auto& member : Unwrap(value_).GetObject()) {
    if (View(member.name) == key) return Child(&member.value);
  }
  return {};
}

std::vector<Json> Json::Items() const {
  std::vector<Json> items;
  if (!Unwrap(value_).IsArray()) return items;
  for (const rapidjson::Value& item : Unwrap(value_).GetArray()) items.push_back(Child(&item));
  return items;
}

std::vector<std::pair<std::string, Json>> Json::Members() const {
  std::vector<std::pair<std::string, Json>> members;
  if (!Unwrap(value_).IsObject()) return members;
  for (const auto& member : Unwrap(value_).GetObject()) {
    members.emplace_back(View(member.name), Child(&member.value));
  }
  return members;
}

Json Json::Child(const void* value) const {
  Json child;
  child.value_ = std::shared_ptr<const void>(value_, value);
  return child;
}

}  // namespace racecheck::runtime
