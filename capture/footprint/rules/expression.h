// Integer arithmetic over a launch's arguments and geometry, as a rule writes it:
// 4 * min(arg2, grid.x * block.x). It is kept in postfix order, so evaluating it needs no
// recursion.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "ptx/infer/footprint.h"

namespace racecheck::footprint {

// The words and marks of a rule, read from left to right.
class RuleText {
 public:
  explicit RuleText(std::string_view text) : rest_(text) {}

  std::string_view Peek();  // Empty at the end.
  std::string_view Next();
  bool Take(std::string_view token);
  absl::Status Expected(std::string_view what);

 private:
  std::string_view rest_;
};

// An argument, as in arg2, or some of its bytes, as in arg2[8:12].
struct Field {
  static absl::StatusOr<Field> Parse(RuleText& text);

  std::string Name() const;
  absl::StatusOr<std::string_view> BytesIn(const Launch& launch) const;

  uint32_t argument = 0;
  uint32_t offset = 0;
  std::optional<uint32_t> size;
};

class Expression {
 public:
  // Stops before the first token that cannot continue it.
  static absl::StatusOr<Expression> Parse(RuleText& text);

  // Fields are signed. Overflow and division by zero are errors.
  absl::StatusOr<int64_t> Evaluate(const Launch& launch) const;

 private:
  class Parser;
  enum class Operation : uint8_t {
    kNumber,
    kField,
    kGrid,
    kBlock,
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,
    kRemainder,
    kMin,
    kMax,
  };
  struct Step {
    Operation operation;
    int64_t value = 0;  // The number, or the axis.
    Field field;
  };

  static absl::StatusOr<int64_t> Leaf(const Step& step, const Launch& launch);
  static absl::StatusOr<int64_t> Combine(Operation operation, int64_t a, int64_t b);

  std::vector<Step> steps_;
};

}  // namespace racecheck::footprint
