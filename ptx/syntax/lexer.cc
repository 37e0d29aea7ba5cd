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
constexpr auto kEndsPlainText = SetOf("{}/\"");

bool IsWord(char c) { return kWord[static_cast<unsigned char>(c)]; }
bool IsDigit(char c) { return c >= '0' && c <= '9'; }

std::optional<Space> SpaceOf(std::string_view directive) {
  if (directive == ".reg") return Space::kRegister;
  if (directive == ".param") return Space::kParam;
  if (directive == ".local") return Space::kLocal;
  if (directive == ".shared") return Space::kShared;
  if (directive == ".global" || directive == ".tex") return Space::kGlobal;
  if (directive == ".const") return Space::kConst;
  return std::nullopt;
}

}  // namespace

bool Lexer::IsSpace(std::string_view directive) { return SpaceOf(directive).has_value(); }
bool Lexer::AtName() const { return !done() && IsWord(token_[0]) && !IsDigit(token_[0]); }
bool Lexer::AtNumber() const { return !done() && IsDigit(token_[0]); }

bool Lexer::SkipComment() {
  const std::string_view opening = text_.substr(next_, 2);
  if (opening != "//" && opening != "/*") return false;
  const std::string_view closing = opening == "//" ? "\n" : "*/";
  const size_t end = text_.find(closing, next_ + 2);
  next_ = end == std::string_view::npos ? text_.size() : end + closing.size();
  return true;
}

void Lexer::SkipString() {
  ++next_;
  while (next_ < text_.size() && text_[next_] != '"') next_ += text_[next_] == '\\' ? 2 : 1;
  next_ = std::min(next_ + 1, text_.size());
}

void Lexer::Advance() {
  do {
    while (next_ < text_.size() && static_cast<unsigned char>(text_[next_]) <= ' ') ++next_;
  } while (next_ < text_.size() && text_[next_] == '/' && SkipComment());
  const size_t begin = next_;
  const char first = begin < text_.size() ? text_[begin] : '\0';
  if (first == '"') {
    SkipString();
  } else if (first == '.' || IsWord(first)) {
    for (++next_; next_ < text_.size(); ++next_) {
      const char c = text_[next_];
      if (IsWord(c) || (c == '.' && first != '.')) continue;
      if (c != ':' || text_.substr(next_, 2) != "::") break;
      ++next_;
    }
  } else if (first != '\0') {
    ++next_;
  }
  token_ = text_.substr(begin, next_ - begin);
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

bool Lexer::Accept(std::string_view expected) {
  if (token_ != expected) return false;
  Advance();
  return true;
}

void Lexer::Expect(std::string_view expected) {
  if (!Accept(expected)) Fail("expected '" + std::string(expected) + "'");
}

void Lexer::SkipLine() {
  next_ = std::min(text_.find('\n', next_), text_.size());
  Advance();
}

void Lexer::SkipPast(std::string_view end) {
  while (!done() && token_ != end) Advance();
  Expect(end);
}

const char* Lexer::SkipBlock() {
  if (token_ != "{") Fail("expected '{'");
  for (size_t depth = 1; depth > 0;) {
    while (next_ < text_.size() && !kEndsPlainText[static_cast<unsigned char>(text_[next_])]) {
      ++next_;
    }
    if (next_ == text_.size()) {
      Fail("this block is never closed");
      break;
    }
    const char c = text_[next_];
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
  if (token_ == "<" && text_.substr(next_, 1) == "<") {
    Advance();
    Advance();
    sum <<= TakeInteger(depth + 1) & 63;
  }
  return sum;
}

void Lexer::TakeQualifiers(Variable& variable) {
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
    } else if (variable.type.empty()) {
      variable.type = qualifier;
    }
  }
  if (variable.type.empty()) Fail("expected a type");
  variable.size = lanes * ((BitsOf(variable.type) + 7) / 8);
  if (variable.alignment == 1) variable.alignment = std::max<uint64_t>(variable.size, 1);
}

std::vector<Variable> Lexer::TakeDeclaration(bool in_list, std::vector<uint32_t>* counts) {
  const std::optional<Space> space = SpaceOf(token_);
  if (!space) Fail("expected a state space");
  Advance();
  Variable common = {.space = space.value_or(Space::kParam)};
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
