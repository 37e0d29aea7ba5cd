// Splits PTX into tokens, and reads the pieces that modules and function bodies share.
//
// The first failure sticks: from then on every token is empty, so callers need not check each step.
// The text ends at a zero byte, and nothing past one is read, so its size may be an overestimate.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ptx/syntax/module.h"

namespace racecheck::ptx {

class Lexer {
 public:
  explicit Lexer(std::string_view text) : text_(text) { Advance(); }

  // A word, a directive, a number, a string with its quotes, or one other character.
  std::string_view token() const { return token_; }
  bool done() const { return token_.empty(); }
  bool AtName() const;
  bool AtNumber() const;

  std::string_view Take();
  std::string_view TakeName();
  bool Accept(std::string_view expected) {
    if (token_ != expected) return false;
    Advance();
    return true;
  }
  void Expect(std::string_view expected);
  // From this token to the end of its line.
  std::string_view TakeLine();
  void SkipPast(std::string_view end);
  // From `{` past its `}`, without making tokens. Returns where it ends.
  const char* SkipBlock();

  // A float that is written as its bits, as in 0f3F800000.
  std::optional<uint64_t> AcceptFloatBits();
  // An integer constant expression.
  int64_t TakeInteger(int depth = 0);

  // From the state space on, up to the `;`, or only one name if it is `in_list`. `counts` gets n
  // for a name written as  %r<n>, and otherwise 0.
  std::vector<Variable> TakeDeclaration(bool in_list, std::vector<uint32_t>* counts = nullptr);
  static bool IsSpace(std::string_view directive);

  void Fail(std::string_view problem);
  const std::string& error() const { return error_; }
  uint32_t Line();  // Of the current token, from 1.

 private:
  char Peek(size_t ahead = 0) const {
    return next_ + ahead < text_.size() ? text_[next_ + ahead] : '\0';
  }
  void Advance();
  bool SkipComment();
  void SkipToLineEnd();
  void SkipString();
  int64_t TakeFactor(int depth);
  void TakeQualifiers(Variable& variable);

  std::string_view text_;
  std::string_view token_;
  size_t next_ = 0;
  size_t counted_to_ = 0;
  uint32_t line_ = 1;
  std::string error_;
};

}  // namespace racecheck::ptx
