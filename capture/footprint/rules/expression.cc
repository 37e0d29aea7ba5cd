#include "capture/footprint/rules/expression.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/status.h"

namespace racecheck::footprint {
namespace {

constexpr int kMaxNesting = 50;

bool IsWordCharacter(char c) {
  return absl::ascii_isalnum(c) || c == '_' || c == '.' || !absl::ascii_isascii(c);
}

template <typename T>
std::optional<T> ParseNumber(std::string_view word) {
  const bool hex = word.starts_with("0x") || word.starts_with("0X");
  if (hex) word.remove_prefix(2);
  T value = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value, hex ? 16 : 10);
  if (error != std::errc() || end != word.end()) return std::nullopt;
  return value;
}

std::optional<int> AxisOf(std::string_view word, std::string_view prefix) {
  if (word.size() != prefix.size() + 1 || !word.starts_with(prefix)) return std::nullopt;
  if (word.back() < 'x' || word.back() > 'z') return std::nullopt;
  return word.back() - 'x';
}

}  // namespace

std::string_view RuleText::Peek() {
  while (!rest_.empty() && absl::ascii_isspace(rest_.front())) rest_.remove_prefix(1);
  if (rest_.starts_with('#')) rest_ = {};
  const size_t word = std::ranges::find_if_not(rest_, IsWordCharacter) - rest_.begin();
  return rest_.substr(0, std::max<size_t>(word, 1));
}

std::string_view RuleText::Next() {
  const std::string_view token = Peek();
  rest_.remove_prefix(token.size());
  return token;
}

bool RuleText::Take(std::string_view token) {
  if (Peek() != token) return false;
  Next();
  return true;
}

absl::Status RuleText::Expected(std::string_view what) {
  const std::string found(Peek());
  return InvalidInput("expected ", std::string(what), ", but ",
                      found.empty() ? "the line ends" : "found `" + found + "`");
}

absl::StatusOr<Field> Field::Parse(RuleText& text) {
  const std::string_view word = text.Peek();
  const auto position =
      word.starts_with("arg") ? ParseNumber<uint32_t>(word.substr(3)) : std::nullopt;
  if (!position) return text.Expected("an argument, such as arg0 or arg2[8:16]");
  text.Next();
  if (!text.Take("[")) return Field{.argument = *position};
  const auto begin = ParseNumber<uint32_t>(text.Next());
  const uint32_t end = text.Take(":") ? ParseNumber<uint32_t>(text.Next()).value_or(0) : 0;
  if (!begin || end <= *begin || !text.Take("]")) {
    return InvalidInput("a member of a struct is a range of bytes, as in arg2[8:16]");
  }
  const uint32_t size = end - *begin;
  if (size != 1 && size != 2 && size != 4 && size != 8) {
    return InvalidInput("a member of a struct has 1, 2, 4 or 8 bytes");
  }
  return Field{*position, *begin, size};
}

std::string Field::Name() const {
  return absl::StrCat("arg", argument,
                      size ? absl::StrCat("[", offset, ":", offset + *size, "]") : "");
}

absl::StatusOr<std::string_view> Field::BytesIn(const Launch& launch) const {
  if (argument >= launch.arguments.size()) {
    return InvalidInput("there is no arg", argument, ": the kernel has ", launch.arguments.size(),
                        ", counted from 0");
  }
  const std::string_view bytes = launch.arguments[argument];
  if (!size) return bytes;
  if (offset + *size <= bytes.size()) return bytes.substr(offset, *size);
  return InvalidInput(Name(), " lies outside the argument's ", bytes.size(), " bytes");
}

class Expression::Parser {
 public:
  Parser(RuleText& text, std::vector<Step>& steps) : text_(text), steps_(steps) {}

  absl::Status Sum(int depth) {
    RETURN_IF_ERROR(Product(depth));
    while (text_.Peek() == "+" || text_.Peek() == "-") {
      const Operation operation = text_.Next() == "+" ? Operation::kAdd : Operation::kSubtract;
      RETURN_IF_ERROR(Product(depth));
      steps_.push_back({operation});
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Product(int depth) {
    RETURN_IF_ERROR(Factor(depth));
    while (true) {
      Operation operation = Operation::kMultiply;
      if (text_.Take("/")) {
        operation = Operation::kDivide;
      } else if (text_.Take("%")) {
        operation = Operation::kRemainder;
      } else if (!text_.Take("*")) {
        return absl::OkStatus();
      }
      RETURN_IF_ERROR(Factor(depth));
      steps_.push_back({operation});
    }
  }

  absl::Status SumBefore(std::string_view mark, int depth) {
    RETURN_IF_ERROR(Sum(depth + 1));
    return text_.Take(mark) ? absl::OkStatus() : text_.Expected("`" + std::string(mark) + "`");
  }

  absl::Status Factor(int depth) {
    if (depth > kMaxNesting) return InvalidInput("the expression nests too deeply");
    if (text_.Take("(")) return SumBefore(")", depth);
    if (text_.Take("-")) {
      steps_.push_back({Operation::kNumber, 0});
      RETURN_IF_ERROR(Factor(depth + 1));
      steps_.push_back({Operation::kSubtract});
      return absl::OkStatus();
    }
    const std::string_view word = text_.Peek();
    if (text_.Take("min") || text_.Take("max")) {
      RETURN_IF_ERROR(text_.Take("(") ? SumBefore(",", depth) : text_.Expected("`(`"));
      RETURN_IF_ERROR(SumBefore(")", depth));
      steps_.push_back({word == "min" ? Operation::kMin : Operation::kMax});
      return absl::OkStatus();
    }
    if (word.starts_with("arg")) {
      ASSIGN_OR_RETURN(const Field field, Field::Parse(text_));
      steps_.push_back({Operation::kField, 0, field});
      return absl::OkStatus();
    }
    if (const auto number = ParseNumber<int64_t>(word)) {
      steps_.push_back({Operation::kNumber, *number});
    } else if (const auto axis = AxisOf(word, "grid.")) {
      steps_.push_back({Operation::kGrid, *axis});
    } else if (const auto block_axis = AxisOf(word, "block.")) {
      steps_.push_back({Operation::kBlock, *block_axis});
    } else {
      return text_.Expected("a whole number, an argument such as arg2, grid.x or block.x");
    }
    text_.Next();
    return absl::OkStatus();
  }

  RuleText& text_;
  std::vector<Step>& steps_;
};

absl::StatusOr<Expression> Expression::Parse(RuleText& text) {
  Expression expression;
  RETURN_IF_ERROR(Parser(text, expression.steps_).Sum(0));
  return expression;
}

absl::StatusOr<int64_t> Expression::Leaf(const Step& step, const Launch& launch) {
  if (step.operation == Operation::kNumber) return step.value;
  if (step.operation == Operation::kGrid) return launch.grid[step.value];
  if (step.operation == Operation::kBlock) return launch.block[step.value];
  ASSIGN_OR_RETURN(const std::string_view bytes, step.field.BytesIn(launch));
  if (bytes.empty() || bytes.size() > sizeof(int64_t)) {
    return InvalidInput(step.field.Name(), " has ", bytes.size(), " bytes; name a member, as in ",
                        step.field.Name(), "[0:4]");
  }
  int64_t value = static_cast<int8_t>(bytes.back()) < 0 ? -1 : 0;
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

absl::StatusOr<int64_t> Expression::Combine(Operation operation, int64_t a, int64_t b) {
  if (operation == Operation::kMin) return std::min(a, b);
  if (operation == Operation::kMax) return std::max(a, b);
  int64_t result = 0;
  bool overflows = false;
  if (operation == Operation::kAdd) {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (operation == Operation::kSubtract) {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (operation == Operation::kMultiply) {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else {
    if (b == 0) return InvalidInput("it divides by zero");
    overflows = a == std::numeric_limits<int64_t>::min() && b == -1;
    if (!overflows) result = operation == Operation::kDivide ? a / b : a % b;
  }
  if (overflows) return InvalidInput("its arithmetic overflows");
  return result;
}

absl::StatusOr<int64_t> Expression::Evaluate(const Launch& launch) const {
  std::vector<int64_t> stack;
  for (const Step& step : steps_) {
    const bool leaf = step.operation < Operation::kAdd;
    ASSIGN_OR_RETURN(
        const int64_t value,
        leaf ? Leaf(step, launch) : Combine(step.operation, stack.end()[-2], stack.back()));
    if (!leaf) stack.resize(stack.size() - 2);
    stack.push_back(value);
  }
  return stack.back();
}

}  // namespace racecheck::footprint
