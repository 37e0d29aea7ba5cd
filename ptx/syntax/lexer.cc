#include "ptx/syntax/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

namespace racecheck::ptx {
namespace {

constexpr int kMaxNesting = 32;
constexpr uint64_t kMaxVariableBytes = uint64_t{1} << 48;

constexpr std::array<bool, 256> SetOf(std::string_view characters) {
  std::array<bool, 256> set = {};
  for (const char c : characters) set[static_cast<unsigned char>(c)] = true;
  return set;
}

constexpr auto kWord = SetOf("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_$%");
constexpr auto kEndsPlainText = SetOf({"{}/\"\0", 5});

bool IsWord(char c) { return kWord[static_cast<unsigned char>(c)]; }
bool IsBlank(char c) { return c > 0 && c <= ' '; }
bool IsDigit(char c) { return c >= '0' && c <= '9'; }

}  // namespace

bool Lexer::IsSpace(std::string_view directive) {
  return directive.starts_with('.') && SpaceOf(directive.substr(1));
}
bool Lexer::AtName() const { return !done() && IsWord(token_[0]) && !IsDigit(token_[0]); }
bool Lexer::AtNumber() const { return !done() && IsDigit(token_[0]); }

bool Lexer::SkipComment() {
  if (Peek(1) == '/') {
    SkipToLineEnd();
    return true;
  }
  if (Peek(1) != '*') return false;
  next_ += 2;
  while (Peek() != '\0' && (Peek() != '*' || Peek(1) != '/')) ++next_;
  if (Peek() != '\0') next_ += 2;
  return true;
}

void Lexer::SkipToLineEnd() {
  size_t at = next_;
  while (at < text_.size() && text_[at] != '\n' && text_[at] != '\0') ++at;
  next_ = at;
}

void Lexer::SkipString() {
  ++next_;
  while (Peek() != '\0' && Peek() != '"') next_ += Peek() == '\\' && Peek(1) != '\0' ? 2 : 1;
  if (Peek() == '"') ++next_;
}

void Lexer::Advance() {
  do {
    while (IsBlank(Peek())) ++next_;
  } while (Peek() == '/' && SkipComment());
  const size_t begin = next_;
  const char first = Peek();
  if (first == '"') {
    SkipString();
  } else if (first == '.' || IsWord(first)) {
    for (++next_;; ++next_) {
      const char c = Peek();
      if (IsWord(c) || (c == '.' && first != '.')) continue;
      if (c != ':' || Peek(1) != ':') break;
      ++next_;
    }
  } else if (first != '\0') {
    ++next_;
  }
  token_ = {text_.data() + begin, next_ - begin};
}

std::string_view Lexer::Take() {
  const std::string_view taken = token_;
  if (done()) Fail("the text ends early");
  Advance();
  return taken;
}

std::string_view Lexer::TakeName() {
  if (!AtName()) Fail("expected a name");
  return Take();
}

void Lexer::Expect(std::string_view expected) {
  if (!Accept(expected)) Fail("expected '" + std::string(expected) + "'");
}

std::string_view Lexer::TakeLine() {
  SkipToLineEnd();
  const std::string_view line(token_.data(), text_.data() + next_);
  Advance();
  return line;
}

void Lexer::SkipPast(std::string_view end) {
  while (!done() && token_ != end) Advance();
  Expect(end);
}

const char* Lexer::SkipBlock() {
  if (token_ != "{") Fail("expected '{'");
  for (size_t depth = 1; depth > 0;) {
    const auto ends_plain_text = [](unsigned char c) { return kEndsPlainText[c]; };
    next_ = std::find_if(text_.begin() + next_, text_.end(), ends_plain_text) - text_.begin();
    const char c = Peek();
    if (c == '\0') {
      Fail("this block is never closed");
      break;
    }
    if (c == '"') {
      SkipString();
    } else if (c != '/' || !SkipComment()) {
      ++next_;
      if (c == '{') ++depth;
      if (c == '}') --depth;
    }
  }
  const char* end = text_.data() + next_;
  Advance();
  return end;
}

std::optional<uint64_t> Lexer::AcceptFloatBits() {
  if (token_.size() < 2 || token_[0] != '0') return std::nullopt;
  if (const char letter = token_[1] | 0x20; letter != 'f' && letter != 'd') return std::nullopt;
  uint64_t bits = 0;
  if (std::from_chars(token_.begin() + 2, token_.end(), bits, 16).ptr != token_.end()) {
    Fail("expected a number");
  }
  Advance();
  return bits;
}

int64_t Lexer::TakeFactor(int depth) {
  if (depth > kMaxNesting) Fail("an expression is nested too deeply");
  if (Accept("-")) return -static_cast<uint64_t>(TakeFactor(depth + 1));
  if (Accept("~")) return ~TakeFactor(depth + 1);
  if (Accept("+")) return TakeFactor(depth + 1);
  if (Accept("(")) {
    const int64_t value = TakeInteger(depth + 1);
    Expect(")");
    return value;
  }
  std::string_view digits = token_;
  if (digits.ends_with('U')) digits.remove_suffix(1);
  int base = digits.starts_with('0') ? 8 : 10;
  if (base == 8 && digits.size() > 2 && !IsDigit(digits[1])) {
    const char letter = digits[1] | 0x20;
    if (letter == 'x' || letter == 'b') {
      base = letter == 'x' ? 16 : 2;
      digits.remove_prefix(2);
    }
  }
  uint64_t value = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, problem] = std::from_chars(digits.data(), end, value, base);
  if (problem != std::errc() || stop != end) Fail("expected an integer");
  Advance();
  return value;
}

int64_t Lexer::TakeInteger(int depth) {
  uint64_t sum = 0;
  do {
    uint64_t product = TakeFactor(depth);
    while (Accept("*")) product *= TakeFactor(depth);
    sum += product;
  } while (token_ == "+" || token_ == "-");
  if (token_ == "<" && Peek() == '<') {
    Advance();
    Advance();
    sum <<= TakeInteger(depth + 1) & 63;
  }
  return sum;
}

void Lexer::TakeQualifiers(Variable& variable) {
  if (!token_.starts_with('.')) Fail("expected a type");
  uint64_t lanes = 1;
  bool is_pointer = false;  // What follows .ptr describes the target.
  while (token_.starts_with('.')) {
    const std::string_view qualifier = Take().substr(1);
    if (qualifier == "align") {
      const uint64_t alignment = TakeFactor(0);
      if (!is_pointer) variable.alignment = std::max<uint64_t>(alignment, 1);
    } else if (qualifier == "attribute") {
      while (!done() && !token_.starts_with(')')) Advance();
      while (Accept(")")) continue;
    } else if (qualifier == "ptr") {
      is_pointer = true;
    } else if (qualifier == "v2" || qualifier == "v4" || qualifier == "v8") {
      lanes = qualifier[1] - '0';
    } else if (variable.type.bits == 0) {
      // A reference to a texture, sampler or surface is a handle.
      variable.type = TypeOf(qualifier.ends_with("ref") ? "b64" : qualifier);
    }
  }
  variable.size = lanes * ((variable.type.bits + 7) / 8);
  if (variable.alignment == 1) variable.alignment = std::max<uint64_t>(variable.size, 1);
}

std::vector<Variable> Lexer::TakeDeclaration(bool in_list, std::vector<uint32_t>* counts) {
  Variable common;
  if (IsSpace(token_)) {
    common.space = *SpaceOf(Take().substr(1));
  } else {
    Fail("expected a state space");
  }
  TakeQualifiers(common);
  std::vector<Variable> variables;
  do {
    Variable& variable = variables.emplace_back(common);
    variable.name = TakeName();
    uint32_t count = 0;
    if (Accept("<")) {
      count = TakeFactor(0);
      Expect(">");
    }
    if (counts != nullptr) counts->push_back(count);
    while (Accept("[")) {
      const uint64_t length = token_ == "]" ? 0 : TakeInteger();
      if (__builtin_mul_overflow(variable.size, length, &variable.size) ||
          variable.size > kMaxVariableBytes) {
        Fail("an array is too large");
      }
      Expect("]");
    }
    if (Accept("=")) {
      const char* begin = token_.data();
      const char* end = begin;
      if (token_ == "{") end = SkipBlock();
      while (!done() && token_ != ";" && token_ != ",") end = Take().end();
      variable.initializer = std::string_view(begin, end - begin);
    }
  } while (!in_list && Accept(","));
  if (!in_list) Expect(";");
  return variables;
}

uint32_t Lexer::Line() {
  const size_t position = token_.data() - text_.data();
  line_ += std::count(text_.begin() + counted_to_, text_.begin() + position, '\n');
  counted_to_ = position;
  return line_;
}

void Lexer::Fail(std::string_view problem) {
  if (error_.empty()) {
    error_ = "line " + std::to_string(Line()) + ": " + std::string(problem);
    if (!done()) {
      std::string shown(token_.substr(0, 40));
      std::ranges::replace_if(shown, [](char c) { return c < ' ' || c > '~'; }, '?');
      error_ += ", at '" + shown + "'";
    }
  }
  next_ = text_.size();
  token_ = text_.substr(next_);
}

}  // namespace racecheck::ptx
