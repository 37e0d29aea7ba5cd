#include "trace/import/pypto_records.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "trace/import/pypto.h"

namespace racecheck::trace {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kMarkers[] = {"#trace:", "DEV_TRACE_PREFIX"};
constexpr std::string_view kDottedMarker = "#trace.";
constexpr std::string_view kSegment = " [Segment ";

// Where the first marker ends.
size_t FindMarker(std::string_view text) {
  for (const std::string_view marker : kMarkers) {
    if (const size_t at = text.find(marker); at != kNowhere) return at + marker.size();
  }
  return kNowhere;
}

class TermParser {
 public:
  TermParser(const Source& source, size_t line, std::string_view text)
      : source_(source), line_(line), text_(text) {}

  bool SkipToRecord() {
    do {
      at_ = text_.find('#', at_);
      if (at_ == kNowhere) return false;
    } while (text_.substr(++at_).starts_with("trace:"));
    return true;
  }

  // Nothing if the text ends first.
  std::optional<Term> Parse(int depth = 0) {
    if (depth > kMaxDepth) source_.Reject(line_, "a record nests too deeply");
    SkipSpaces();
    const size_t begin = at_;
    Term term;
    if (Peek() == '"') {
      at_ = EndOfString();
      if (at_ == kNowhere) return std::nullopt;
    } else {
      at_ = std::min(text_.find_first_of("{}[], \t\"#", at_), text_.size());
    }
    term.word = text_.substr(begin, at_ - begin);
    term.text = term.word;
    SkipSpaces();
    const char opener = term.word.empty() ? '[' : '{';
    if (Peek() != opener) {
      if (term.word.empty()) return Unexpected();
      return term;
    }
    const char closer = opener == '[' ? ']' : '}';
    ++at_;
    SkipSpaces();
    while (Peek() != closer) {
      if (!term.arguments.empty() && Peek() != ',') return Unexpected();
      if (!term.arguments.empty()) ++at_;
      std::optional<Term> argument = Parse(depth + 1);
      if (!argument) return std::nullopt;
      term.arguments.push_back(*std::move(argument));
      SkipSpaces();
    }
    term.text = text_.substr(begin, ++at_ - begin);
    return term;
  }

 private:
  static constexpr int kMaxDepth = 32;

  char Peek() const { return at_ < text_.size() ? text_[at_] : '\0'; }

  void SkipSpaces() {
    while (Peek() == ' ' || Peek() == '\t') ++at_;
  }

  // Nothing in a string is escaped, so it ends at a quote that an argument can end with.
  size_t EndOfString() const {
    for (size_t at = at_; (at = text_.find('"', at + 1)) != kNowhere;) {
      if (text_.substr(at + 1).find_first_of("}],") == 0) return at + 1;
    }
    return kNowhere;
  }

  std::nullopt_t Unexpected() const {
    if (at_ < text_.size())
      source_.Reject(line_, "a record is malformed at ", Excerpt(text_.substr(at_)));
    return std::nullopt;
  }

  const Source& source_;
  const size_t line_;
  const std::string_view text_;
  size_t at_ = 0;
};

std::optional<Term> ParseDotted(std::string_view text) {
  const size_t at = text.find(kDottedMarker);
  const size_t colon = text.find(':', at);
  if (colon == kNowhere) return std::nullopt;
  const size_t begin = at + kDottedMarker.size();
  Term term{.word = text.substr(begin, colon - begin)};
  for (size_t next = colon + 1; (next = text.find_first_not_of(" \t\"", next)) != kNowhere;) {
    const size_t end = std::min(text.find_first_of(" \t\"", next), text.size());
    term.arguments.push_back({.text = text.substr(next, end - next)});
    next = end;
  }
  return term;
}

// "<thread> <function> [Segment 2/3]", then the piece on the same line or the next.
struct Segment {
  std::string thread;
  uint64_t number = 0;
  uint64_t count = 0;
  std::string_view piece;
};

std::optional<Segment> ParseSegment(std::string_view line) {
  const size_t at = line.find(kSegment);
  const size_t slash = line.find('/', at);
  const size_t close = line.find(']', slash);
  if (close == kNowhere) return std::nullopt;
  const size_t begin = at + kSegment.size();
  const std::optional<uint64_t> number = ParseUnsigned(line.substr(begin, slash - begin));
  const std::optional<uint64_t> count = ParseUnsigned(line.substr(slash + 1, close - slash - 1));
  if (!number || !count) return std::nullopt;

  std::string_view before = Trim(line.substr(0, at));
  before = Trim(before.substr(0, before.rfind(' ') + 1));
  const size_t digits = before.find_last_not_of("0123456789") + 1;
  return Segment{std::string(before.substr(digits)), *number, *count, Trim(line.substr(close + 1))};
}

class Scanner {
 public:
  Scanner(const Source& source, const RecordVisitor& visitor)
      : source_(source), visitor_(visitor) {}

  void Run() {
    for (size_t line = 1; line <= source_.line_count(); ++line) {
      std::optional<Segment> segment = ParseSegment(source_.Line(line));
      if (!segment) {
        VisitMessage(line, source_.Line(line));
        continue;
      }
      while (segment->piece.empty() && line < source_.line_count() &&
             !ParseSegment(source_.Line(line + 1))) {
        segment->piece = Trim(source_.Line(++line));
      }
      Join(line, *segment);
    }
    for (const auto& [thread, message] : unfinished_) Abandon(message);
  }

 private:
  struct Message {
    size_t line = 0;
    uint64_t pieces = 0;
    std::string text;
  };

  void Join(size_t line, const Segment& segment) {
    Message& message = unfinished_[segment.thread];
    if (segment.number != message.pieces + 1) {
      Abandon(std::exchange(message, {}));
      if (segment.number != 1) return;
    }
    if (message.pieces++ == 0) message.line = line;
    message.text += segment.piece;
    if (segment.number < segment.count) return;
    const Message whole = std::exchange(message, {});
    VisitMessage(whole.line, whole.text);
  }

  void Abandon(const Message& message) const {
    if (FindMarker(message.text) != kNowhere) visitor_.on_cut(message.line);
  }

  void VisitMessage(size_t line, std::string_view text) const {
    const size_t marker = FindMarker(text);
    if (marker == kNowhere) {
      if (const std::optional<Term> record = ParseDotted(text))
        visitor_.on_dotted_record(line, *record);
      return;
    }
    for (TermParser parser(source_, line, text.substr(marker)); parser.SkipToRecord();) {
      const std::optional<Term> record = parser.Parse();
      if (!record || record->arguments.empty()) return visitor_.on_cut(line);
      visitor_.on_record(line, *record);
    }
  }

  const Source& source_;
  const RecordVisitor& visitor_;
  std::map<std::string, Message> unfinished_;  // By thread.
};

}  // namespace

bool IsPyptoLog(const Source& source) {
  for (size_t line = 1; line <= source.line_count(); ++line) {
    const std::string_view text = source.Line(line);
    const size_t marker = FindMarker(text);
    if (marker == kNowhere ? text.find(kDottedMarker) != kNowhere
                           : text.find("Event{", marker) != kNowhere) {
      return true;
    }
  }
  return false;
}

void VisitRecords(const Source& source, const RecordVisitor& visitor) {
  Scanner(source, visitor).Run();
}

}  // namespace racecheck::trace
