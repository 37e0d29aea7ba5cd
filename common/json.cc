#include "common/json.h"

#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <utility>

#include "common/status.h"

namespace racecheck {
namespace {

constexpr size_t kMaxDepth = 64;

// RapidJSON's own tree has no positions, and in Debian's version does not compile with clang 19.
class Builder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Builder> {
 public:
  using Type = JsonNode::Type;

  explicit Builder(const rapidjson::MemoryStream& stream) : stream_(stream) {}

  bool Null() { return Add(Type::kNull, "null"); }
  bool Bool(bool value) { return Add(Type::kBool, value ? "true" : "false"); }
  bool RawNumber(const char* text, size_t size, bool) { return Add(Type::kNumber, {text, size}); }
  bool String(const char* text, size_t size, bool) { return Add(Type::kString, {text, size}); }
  bool StartObject() { return Add(Type::kObject, "{...}"); }
  bool StartArray() { return Add(Type::kArray, "[...]"); }
  bool EndObject(size_t size) { return EndArray(size); }

  bool EndArray(size_t) {
    open_.pop_back();
    return true;
  }

  bool Key(const char* text, size_t size, bool) {
    key_.assign(text, size);
    return true;
  }

  JsonNode root;

 private:
  // False stops the parser.
  bool Add(Type type, std::string_view text) {
    const bool is_item = !open_.empty() && open_.back()->type == Type::kArray;
    JsonNode& node = open_.empty() ? root : open_.back()->children.emplace_back();
    node = {type, stream_.Tell() - 1, is_item ? open_.back()->key : key_, std::string(text)};
    if (type == Type::kArray || type == Type::kObject) open_.push_back(&node);
    return open_.size() <= kMaxDepth;
  }

  const rapidjson::MemoryStream& stream_;
  std::vector<JsonNode*> open_;
  std::string key_;
};

}  // namespace

absl::StatusOr<JsonNode> ParseJson(std::string_view text, JsonDialect dialect) {
  constexpr unsigned kEither = rapidjson::kParseNumbersAsStringsFlag;
  constexpr unsigned kStandard = kEither | rapidjson::kParseValidateEncodingFlag;
  constexpr unsigned kLenient =
      kEither | rapidjson::kParseCommentsFlag | rapidjson::kParseTrailingCommasFlag;
  rapidjson::MemoryStream stream(text.data(), text.size());
  Builder builder(stream);
  rapidjson::Reader reader;
  const rapidjson::ParseResult result = dialect == JsonDialect::kLenient
                                            ? reader.Parse<kLenient>(stream, builder)
                                            : reader.Parse<kStandard>(stream, builder);
  if (!result.IsError()) return std::move(builder.root);
  const auto line = std::ranges::count(text.substr(0, result.Offset()), '\n') + 1;
  if (result.Code() == rapidjson::kParseErrorTermination) {
    return InvalidInput("line ", line, ": values nest more than ", kMaxDepth, " deep");
  }
  const bool at_end = result.Offset() >= text.size();
  return InvalidInput(
      "line ", line, ": not valid JSON: ",
      at_end ? "the file ends too soon" : rapidjson::GetParseError_En(result.Code()));
}

}  // namespace racecheck
