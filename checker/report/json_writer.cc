#include "checker/report/json_writer.h"

#include <rapidjson/prettywriter.h>
#include <rapidjson/stringbuffer.h>

#include "checker/report/printable.h"

namespace racecheck::report {

struct JsonWriter::State {
  explicit State(Layout layout) : layout(layout) { indented.SetIndent(' ', 2); }

  template <class Write>
  void With(Write write) {
    layout == Layout::kCompact ? write(compact) : write(indented);
  }

  Layout layout;
  rapidjson::StringBuffer buffer;
  rapidjson::Writer<rapidjson::StringBuffer> compact{buffer};
  rapidjson::PrettyWriter<rapidjson::StringBuffer> indented{buffer};
};

JsonWriter::JsonWriter(Layout layout) : state_(std::make_unique<State>(layout)) {}

JsonWriter::~JsonWriter() = default;

JsonWriter& JsonWriter::Key(std::string_view key) {
  Value(key);
  return *this;
}

void JsonWriter::Null() {
  state_->With([](auto& out) { out.Null(); });
}

void JsonWriter::Value(std::string_view text) {
  state_->With([&](auto& out) {
    out.String(text.empty() ? "" : text.data(), static_cast<rapidjson::SizeType>(text.size()));
  });
}

void JsonWriter::Bool(bool value) {
  state_->With([&](auto& out) { out.Bool(value); });
}

void JsonWriter::Signed(int64_t value) {
  state_->With([&](auto& out) { out.Int64(value); });
}

void JsonWriter::Unsigned(uint64_t value) {
  state_->With([&](auto& out) { out.Uint64(value); });
}

void JsonWriter::Bracket(char bracket) {
  state_->With([&](auto& out) {
    if (bracket == '{') out.StartObject();
    if (bracket == '}') out.EndObject();
    if (bracket == '[') out.StartArray();
    if (bracket == ']') out.EndArray();
  });
}

std::string JsonWriter::Take() {
  std::string text = PrintableJson({state_->buffer.GetString(), state_->buffer.GetSize()});
  state_->buffer.Clear();
  return text;
}

size_t JsonWriter::untaken_bytes() const { return state_->buffer.GetSize(); }

}  // namespace racecheck::report
