#include "trace/import/json.h"

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <utility>

namespace racecheck::trace {
namespace {

// RapidJSON works on a copy of its own string stream, whose position would then lag behind.
struct Cursor : rapidjson::StringStream {
  using rapidjson::StringStream::StringStream;
};

}  // namespace

class Json::Builder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Builder> {
 public:
  Builder(const Source& source, const Cursor& cursor) : source_(source), cursor_(cursor) {}

  bool Null() { return Add(Type::kNull, "null"); }
  bool Bool(bool value) { return Add(Type::kBool, value ? "true" : "false"); }
  bool RawNumber(const char* text, size_t size, bool) { return Add(Type::kNumber, {text, size}); }
  bool String(const char* text, size_t size, bool) { return Add(Type::kString, {text, size}); }
  bool Key(const char* text, size_t size, bool) { return key_.assign(text, size), true; }
  bool StartObject() { return Open(Type::kObject); }
  bool StartArray() { return Open(Type::kArray); }
  bool EndArray(size_t) { return open_.pop_back(), true; }

  bool EndObject(size_t) {
    members_.clear();
    for (const Json& member : open_.back()->children_) members_.push_back(&member);
    const auto key_of = [](const Json* member) { return std::string_view(member->key_); };
    std::ranges::sort(members_, {}, key_of);
    if (const auto twin = std::ranges::adjacent_find(members_, {}, key_of); twin != members_.end())
      std::max(twin[0], twin[1])->Reject(Excerpt(twin[0]->key_), " is given twice");
    return EndArray(0);
  }

  Json root;

 private:
  static constexpr size_t kMaxDepth = 64;

  bool Add(Type type, std::string_view text) {
    last_ = open_.empty() ? &root : &open_.back()->children_.emplace_back();
    last_->source_ = &source_;
    last_->line_ = source_.LineAt(cursor_.Tell() - 1);
    last_->type_ = type;
    last_->key_ = !open_.empty() && open_.back()->type_ == Type::kArray ? open_.back()->key_ : key_;
    last_->text_ = text;
    return true;
  }

  bool Open(Type type) {
    Add(type, type == Type::kArray ? "[...]" : "{...}");
    if (open_.size() == kMaxDepth) last_->Reject("values nest more than ", kMaxDepth, " deep");
    open_.push_back(last_);
    return true;
  }

  const Source& source_;
  const Cursor& cursor_;
  std::vector<Json*> open_;
  std::vector<const Json*> members_;
  Json* last_ = nullptr;
  std::string key_;
};

Json Json::Parse(const Source& source) {
  constexpr unsigned kFlags = rapidjson::kParseCommentsFlag | rapidjson::kParseTrailingCommasFlag |
                              rapidjson::kParseNumbersAsStringsFlag;
  Cursor cursor(source.text().data());
  Builder builder(source, cursor);
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(cursor, builder);
  if (result.IsError()) {
    const bool at_end = result.Offset() >= source.text().size();
    source.Reject(source.LineAt(result.Offset()), "not valid JSON: ",
                  at_end ? "the file ends too soon" : rapidjson::GetParseError_En(result.Code()));
  }
  if (cursor.Tell() < source.text().size())
    source.Reject(source.LineAt(cursor.Tell()), "not valid JSON: a zero byte");
  return std::move(builder.root);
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
