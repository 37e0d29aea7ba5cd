#include "trace/open/text_source.h"

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/stubs/logging.h"
#include "google/protobuf/text_format.h"
#include "trace/limits.h"
#include "trace/trace.pb.h"

namespace racecheck::trace {
namespace {

namespace protobuf = google::protobuf;

constexpr int kEnd = -1;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr size_t kPieceBytes = size_t{1} << 20;
constexpr size_t kLongestQuotedName = 40;
constexpr size_t kLongestMessage = 200;  // libprotobuf quotes whole tokens.

struct SyntaxError {
  uint64_t line = 0;
  std::string message;
};

// Lines count from 0 here.
class FirstError final : public protobuf::io::ErrorCollector {
 public:
  void AddError(int line, int /*column*/, const std::string& message) override {
    if (error) return;
    error =
        SyntaxError{line > 0 ? static_cast<uint64_t>(line) : 0, message.substr(0, kLongestMessage)};
  }

  std::optional<SyntaxError> error;
};

bool BeginsFieldName(std::string_view start) {
  const protobuf::Descriptor& trace = *v1::Trace::descriptor();
  for (int i = 0; i < trace.field_count(); ++i) {
    if (trace.field(i)->name().starts_with(start)) return true;
  }
  return false;
}

// Follows the strings and brackets of a message's body.
class Nesting {
 public:
  // False, with nothing changed, for a character that is no part of the body: its closing bracket,
  // the start of a comment, or a mistake.
  bool Pass(unsigned char next) {
    static constexpr std::array<bool, 256> kIsPlain = [] {
      std::array<bool, 256> is_plain{};
      for (int c = 0; c < 0x80; ++c) is_plain[c] = true;
      for (const char c : std::string_view("\n\"'\\{}<>#")) is_plain[c] = false;
      return is_plain;
    }();
    if (kIsPlain[next] && !escaped_) return true;
    if (quote_ != 0) {
      if (next == '\n') return false;
      if (next == quote_ && !escaped_) quote_ = 0;
      escaped_ = next == '\\' && !escaped_;
      return true;
    }
    switch (next) {
      case '"':
      case '\'':
        quote_ = next;
        return true;
      case '{':
      case '<':
        ++depth_;
        return true;
      case '}':
      case '>':
        if (depth_ == 0) return false;
        --depth_;
        return true;
      default:
        return next != '#' && absl::ascii_isascii(next);
    }
  }

 private:
  size_t depth_ = 0;
  int quote_ = 0;
  bool escaped_ = false;
};

class Text final : public FieldSource {
 public:
  explicit Text(std::unique_ptr<ByteWindow> window) : window_(std::move(window)) {}

  bool Next(Field& field) override {
    if (done_) return false;
    record_start_ = window_->offset();
    if (!FindBody() || !ReadBody()) return false;
    if (const std::optional<SyntaxError> error = ParseBody()) return Fail(*error);
    field.number = type_->number();
    field.index = counts_[field.number]++;
    field.payload = payload_;
    field.place = field_line_;
    any_field_ = true;
    return true;
  }

  absl::Status status() const override { return status_; }
  bool ended_early() const override { return ended_early_; }
  std::string Describe(uint64_t place) const override { return absl::StrCat("line ", place); }

 private:
  bool too_long() const { return window_->offset() - record_start_ > kMaxRecordBytes; }

  // A lone carriage return reads as a newline, and one before a newline as a space.
  int Peek() {
    window_->Fill(2);
    const std::string_view bytes = window_->bytes();
    if (bytes.empty() || too_long()) return kEnd;
    if (bytes[0] == '\r') return bytes.starts_with("\r\n") ? ' ' : '\n';
    return static_cast<unsigned char>(bytes[0]);
  }

  int Take() {
    const int next = Peek();
    if (next != kEnd) window_->Consume(1);
    if (next == '\n') ++line_;
    return next;
  }

  // Takes the bytes at hand for as long as `goes_on` holds of them, which is many times quicker
  // than taking each. It leaves carriage returns, and what lies past the window, to Take.
  template <class GoesOn>
  std::string_view TakeRun(GoesOn goes_on) {
    const std::string_view bytes = window_->bytes();
    size_t size = 0;
    uint64_t lines = 0;
    for (; size < bytes.size(); ++size) {
      const auto next = static_cast<unsigned char>(bytes[size]);
      if (next == '\r' || !goes_on(next)) break;
      lines += next == '\n' ? 1 : 0;
    }
    line_ += lines;
    window_->Consume(size);
    return bytes.substr(0, size);
  }

  void SkipComment() {
    while (Peek() != '\n' && Take() != kEnd) TakeRun([](char c) { return c != '\n'; });
  }

  // Returns the next character that matters, without taking it.
  int SkipBlanks() {
    while (true) {
      const int next = Peek();
      if (next == '#') {
        SkipComment();
      } else if (next != kEnd && absl::ascii_isspace(next)) {
        Take();
        TakeRun([](char c) { return absl::ascii_isspace(c); });
      } else if (window_->Fill(kByteOrderMark.size()) &&
                 window_->bytes().starts_with(kByteOrderMark)) {
        window_->Consume(kByteOrderMark.size());  // Joining files leaves one at each seam.
      } else {
        return next;
      }
    }
  }

  bool TakeIf(char wanted) { return SkipBlanks() == wanted && Take() == wanted; }

  // Moves to the brace that opens the next message: after `name`, `name:` or within `name: [ ]`.
  bool FindBody() {
    if (in_list_ && TakeIf(']')) in_list_ = false;
    if (in_list_) {
      if (!TakeIf(',')) return Expected("',' or ']'");
      SkipBlanks();
      field_line_ = line_;
    }
    while (!in_list_) {
      if (type_ != nullptr && !TakeIf(',')) TakeIf(';');
      if (!ReadName()) return false;
      TakeIf(':');
      if (!TakeIf('[')) break;
      in_list_ = !TakeIf(']');
    }
    const int next = SkipBlanks();
    return next == '{' || next == '<' || Expected(absl::StrCat("'{' after ", type_->name()));
  }

  bool ReadName() {
    if (SkipBlanks() == kEnd) return Finish();
    field_line_ = line_;
    std::string name;
    while (name.size() < kLongestQuotedName && Peek() != kEnd &&
           (absl::ascii_isalnum(Peek()) || Peek() == '_')) {
      name += static_cast<char>(Take());
    }
    type_ = v1::Trace::descriptor()->FindFieldByName(name);
    if (type_ != nullptr) return true;
    if (name.empty()) return Expected("a field of a trace, such as `op`");
    if (Peek() == kEnd && BeginsFieldName(name)) {
      return EndInside(name, std::string_view("header").starts_with(name));
    }
    return Fail({line_, absl::StrCat(any_field_ ? "" : "not a racecheck trace: ",
                                     "a trace has no field named \"", name, "\"")});
  }

  // Copies what lies between the braces, without comments, into `body_`.
  bool ReadBody() {
    body_.clear();
    body_line_ = line_;
    const char closer = Take() == '{' ? '}' : '>';
    Nesting nesting;
    while (true) {
      body_ += TakeRun([&](unsigned char c) { return nesting.Pass(c); });
      if (body_.size() >= kPieceBytes) body_.swap(body_pieces_.emplace_back());
      const int next = Take();
      if (next == kEnd) break;
      if (nesting.Pass(next)) {
        body_ += static_cast<char>(next);
      } else if (next == '\n') {
        return Fail({line_ - 1, "a string has no closing quote"});
      } else if (next == '#') {
        SkipComment();
      } else if (next == '}' || next == '>') {
        return next == closer || Fail({line_, "the brackets do not match"});
      } else {
        return Fail({line_, "a character outside a string is not ASCII (a curly quote?)"});
      }
    }
    // An error before the last line is not the work of a cut. Most often it is a missing brace.
    if (!too_long() && window_->status().ok()) {
      const std::optional<SyntaxError> error = ParseBody();
      if (error && error->line < line_) return Fail(*error);
    }
    return EndInside(type_->name(), type_->number() == v1::Trace::kHeaderFieldNumber);
  }

  std::optional<SyntaxError> ParseBody() {
    if (!body_pieces_.empty()) {
      body_pieces_.push_back(std::move(body_));
      body_ = absl::StrJoin(std::exchange(body_pieces_, {}), "");
    }
    std::unique_ptr<protobuf::Message>& message = messages_[type_->number()];
    if (!message) {
      message.reset(protobuf::MessageFactory::generated_factory()
                        ->GetPrototype(type_->message_type())
                        ->New());
    }
    FirstError errors;
    protobuf::TextFormat::Parser parser;
    parser.RecordErrorsTo(&errors);
    if (!parser.ParseFromString(body_, message.get())) {
      SyntaxError error = errors.error.value_or(SyntaxError{0, "malformed text"});
      error.line += body_line_;
      return error;
    }
    if (type_->number() == v1::Trace::kHeaderFieldNumber) {
      streamed_ = static_cast<const v1::Header&>(*message).streamed();
    }
    const protobuf::LogSilencer quiet;  // The reader reports strings that are not UTF-8.
    message->SerializeToString(&payload_);
    return std::nullopt;
  }

  bool Expected(const std::string& what) {
    const int next = Peek();
    if (next == kEnd)
      return EndInside(type_->name(), type_->number() == v1::Trace::kHeaderFieldNumber);
    const std::string found = absl::CHexEscape(std::string(1, static_cast<char>(next)));
    return Fail(
        {line_, absl::StrCat(type_ != nullptr || any_field_ ? "" : "not a racecheck trace: ",
                             "expected ", what, ", found '", found, "'")});
  }

  // Only a trace that is `streamed`, or might have been about to say so, can be a prefix. In any
  // other, the missing end is a typing mistake, and its line is worth more than `incomplete`.
  bool EndInside(const std::string& name, bool is_header) {
    Finish();
    if (!status_.ok()) return false;
    if (!streamed_ && !(is_header && !any_field_) && !window_->ended_inside_frame()) {
      return Fail({field_line_, absl::StrCat("the file ends inside this `", name, "`")});
    }
    ended_early_ = true;
    return false;
  }

  bool Finish() {
    if (too_long()) {
      status_ = absl::OutOfRangeError(absl::StrCat(
          Describe(line_), ": a record is past the limit of ", kMaxRecordBytes >> 20, " MiB"));
      done_ = true;
      return false;
    }
    status_ = window_->status();
    ended_early_ = !any_field_ || window_->ended_inside_frame();
    done_ = true;
    return false;
  }

  bool Fail(const SyntaxError& error) {
    status_ = absl::InvalidArgumentError(absl::StrCat(Describe(error.line), ": ", error.message));
    done_ = true;
    return false;
  }

  std::unique_ptr<ByteWindow> window_;
  uint64_t line_ = 1;
  uint64_t record_start_ = 0;

  const protobuf::FieldDescriptor* type_ = nullptr;  // Of the latest field.
  bool in_list_ = false;
  uint64_t field_line_ = 0;
  uint64_t body_line_ = 0;
  // What comes before `body_`. One string that doubled would touch twice the memory.
  std::vector<std::string> body_pieces_;
  std::string body_;
  std::string payload_;

  std::array<std::unique_ptr<protobuf::Message>, v1::Trace::kFooterFieldNumber + 1> messages_;
  std::array<uint64_t, v1::Trace::kFooterFieldNumber + 1> counts_{};
  bool any_field_ = false;
  bool streamed_ = false;
  bool done_ = false;
  bool ended_early_ = false;
  absl::Status status_;
};

}  // namespace

std::unique_ptr<FieldSource> TextSource(std::unique_ptr<ByteWindow> window) {
  return std::make_unique<Text>(std::make_unique<ByteWindow>(std::move(window)));
}

}  // namespace racecheck::trace
