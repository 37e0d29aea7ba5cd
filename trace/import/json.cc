#include "trace/import/json.h"

#include <algorithm>
#include <set>
#include <utility>

namespace racecheck::trace {

Json::Json(const Source& source, JsonNode node)
    : source_(&source),
      line_(source.LineAt(node.offset)),
      type_(node.type),
      key_(std::move(node.key)),
      text_(std::move(node.text)) {
  children_.reserve(node.children.size());
  for (JsonNode& child : node.children) children_.push_back(Json(source, std::move(child)));
  if (type_ != Type::kObject) return;
  std::set<std::string_view> keys;
  for (const Json& member : children_) {
    if (!keys.insert(member.key_).second) member.Reject(Excerpt(member.key_), " is given twice");
  }
}

Json Json::Parse(const Source& source) {
  if (const size_t zero = source.text().find('\0'); zero != std::string_view::npos) {
    source.Reject(source.LineAt(zero), "not valid JSON: a zero byte");
  }
  absl::StatusOr<JsonNode> root = ParseJson(source.text(), JsonDialect::kLenient);
  if (!root.ok()) throw Refusal{absl::StrCat(source.name(), ": ", root.status().message())};
  return {source, *std::move(root)};
}

void Json::RejectAsNot(const std::string& expected) const {
  Reject(key_.empty() ? "the file" : Excerpt(key_), " must hold ", expected, ", not ",
         Excerpt(text_));
}

const Json* Json::Find(std::string_view key) const {
  if (type_ != Type::kObject) RejectAsNot("an object");
  const auto member = std::ranges::find(children_, key, &Json::key_);
  return member == children_.end() || member->type_ == Type::kNull ? nullptr : &*member;
}

const Json& Json::operator[](std::string_view key) const {
  const Json* member = Find(key);
  if (member == nullptr) Reject(Excerpt(key), " is missing from the object that starts here");
  return *member;
}

std::span<const Json> Json::Items() const {
  if (type_ != Type::kArray) RejectAsNot("a list");
  return children_;
}

const std::string& Json::String() const {
  if (type_ != Type::kString) RejectAsNot("a string");
  return text_;
}

uint64_t Json::Unsigned(uint64_t most) const {
  const std::optional<uint64_t> number = ParseUnsigned(text_);
  if (!number || *number > most) RejectAsNot(absl::StrCat("a whole number from 0 to ", most));
  return *number;
}

int64_t Json::Signed() const {
  const std::optional<int64_t> number = ParseSigned(text_);
  if (!number) RejectAsNot("a whole number");
  return *number;
}

std::span<const Json> Json::ItemsOf(std::string_view key) const {
  const Json* member = Find(key);
  return member == nullptr ? std::span<const Json>() : member->Items();
}

uint64_t Json::UnsignedOr(std::string_view key, uint64_t absent, uint64_t most) const {
  const Json* member = Find(key);
  return member == nullptr ? absent : member->Unsigned(most);
}

bool Json::IsTrue(std::string_view key) const {
  const Json* member = Find(key);
  if (member != nullptr && member->type_ != Type::kBool) member->RejectAsNot("true or false");
  return member != nullptr && member->text_ == "true";
}

}  // namespace racecheck::trace
