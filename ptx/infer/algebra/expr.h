// Expressions over the integers, in the coordinates of a thread and the counters of its loops.
//
// Each is simplified as it is built and stored once, so equal pointers mean equal values. Machine
// arithmetic is exact: a register holds something congruent to its bits, and Wrap recovers them.
// Conditions are binary decision diagrams over comparisons, so the paths of a branch add up to the
// path before it. Every node knows an interval that holds its value.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "ptx/infer/algebra/integer.h"

namespace racecheck::footprint {

struct Node;
using Expr = const Node*;

enum class Kind : uint8_t {
  kSum,       // `value` + the terms. With no terms it is a constant, or true or false.
  kVariable,  // Anything in its range.
  kPointer,   // Algebra::pointer(value).
  kLoad,      // What one load found at the address a.
  kDivide,    // a / `value`, rounded down.
  kWrap,      // a, brought into the range of `value` bits; signed if `value` is negative.
  kMultiply,
  kQuotient,  // a / b, rounded down.
  kMinimum,
  kAnd,  // Of values that are not negative.
  kOr,
  kXor,
  kFunction,     // Function(value) of a.
  kSelect,       // a ? b : c, for a condition a.
  kNotNegative,  // The comparison a >= 0.
  kZero,         // The comparison a == 0.
  kBranch,       // a ? b : c, for a comparison a that is newer than all in the conditions b and c.
};

enum class Function : uint8_t { kPowerOfTwo, kCountOnes, kBitLength, kReverse32, kReverse64 };

// What an expression depends on.
using Traits = uint8_t;
inline constexpr Traits kLoaded = 1;      // A value from memory.
inline constexpr Traits kUnmodelled = 2;  // A calculation that is not followed.
inline constexpr Traits kUnknown = kLoaded | kUnmodelled;
inline constexpr Traits kAlwaysUnknown = 4;  // No choice of thread and iteration makes it known.
inline constexpr Traits kPolled = 8;         // A load that is meant to see another thread's store.
inline constexpr Traits kAddress = 16;       // A pointer.
inline constexpr Traits kLocalAddress = 32;

struct Term {
  Expr atom = nullptr;  // Never a kSum.
  Int factor = 0;

  friend bool operator==(const Term&, const Term&) = default;
};

struct Node {
  Kind kind = Kind::kSum;
  Traits traits = 0;
  uint16_t depth = 0;
  uint32_t id = 0;           // Greater than those of its operands.
  uint32_t newest_leaf = 0;  // The greatest id of a variable or load in it.
  uint64_t leaves = 0;       // A bit for each leaf in it, by id modulo 64.
  Expr a = nullptr;
  Expr b = nullptr;
  Expr c = nullptr;
  Int value = 0;
  mutable Range range;      // Narrows as more is learnt.
  std::vector<Term> terms;  // By id.

  uint64_t hash = 0;
  Node* next_in_bucket = nullptr;

  bool is_constant() const { return kind == Kind::kSum && terms.empty(); }
  bool is_comparison() const { return kind == Kind::kNotNegative || kind == Kind::kZero; }
  bool Has(Traits any) const { return (traits & any) != 0; }
};

// A kSum that is being put together.
struct Sum {
  Int constant = 0;
  absl::InlinedVector<Term, 6> terms;
  bool overflowed = false;

  Sum() = default;
  explicit Sum(Expr e) { Add(e, 1); }

  Sum& Add(Expr e, Int factor);
  Sum& Add(const Sum& other, Int factor);
  Int Remove(Expr atom);  // Returns its factor.
  Int CommonFactor() const;
  Range Bounds() const;  // Term by term.
};

// A base address. It stays a symbol under addition, so that an access knows where it came from and
// a result can be moved to other addresses.
struct Pointer {
  enum class Space : uint8_t { kGlobal, kLocal, kParameter, kOnChip };

  Space space = Space::kGlobal;
  uint64_t address = 0;
  uint64_t size = 0;      // Of a variable or parameter.
  uint64_t examined = 0;  // The bits of `address` that some expression depends on.
  std::optional<uint32_t> argument;
  uint32_t argument_offset = 0;
  std::string variable;
  bool indirect = false;  // Found through that argument or variable, and not equal to it.
};

// No pointer is below this, so one with a small offset is not null.
inline constexpr uint64_t kLowestAddress = 4096;

struct Literal {
  Expr comparison = nullptr;
  bool holds = true;

  friend bool operator==(const Literal&, const Literal&) = default;
};

struct Replacement {
  Expr from = nullptr;
  Expr to = nullptr;
};
using Replacements = absl::InlinedVector<Replacement, 2>;

class Algebra {
 public:
  Algebra();

  // Leaves. Each call but Constant makes a new one.
  Expr Constant(Int value);
  Expr Variable(Range range, Traits traits = 0);
  Expr Unknown(Range range, Traits traits);
  // Any value of a register. A width that is not followed counts as 64.
  Expr UnknownOf(uint32_t bits, Traits traits) {
    if (bits == 0 || bits > 64) bits = 64;
    return Unknown(Range::OfType(bits, /*is_signed=*/bits >= 32), traits);
  }
  Expr Load(Expr address, Range range, Traits traits);
  Expr NewPointer(Pointer pointer);
  const Pointer& pointer(size_t index) const { return pointers_[index]; }
  const std::vector<Pointer>& pointers() const { return pointers_; }

  Expr Make(const Sum& sum);
  Expr Add(Expr a, Expr b, Int factor = 1);
  Expr Add(Expr a, Int constant);
  Expr Subtract(Expr a, Expr b) { return Add(a, b, -1); }
  Expr Scale(Expr a, Int factor);
  Expr Multiply(Expr a, Expr b);
  Expr Divide(Expr a, Int divisor);  // These three round down, and take a positive divisor.
  Expr Modulo(Expr a, Int divisor);
  Expr Quotient(Expr a, Expr divisor);
  Expr Minimum(Expr a, Expr b);
  Expr Maximum(Expr a, Expr b) { return Scale(Minimum(Scale(a, -1), Scale(b, -1)), -1); }
  Expr Apply(Function function, Expr a);
  Expr Select(Expr condition, Expr a, Expr b);

  // The simplest expression with the same low bits.
  Expr Truncate(Expr a, uint32_t bits);
  Expr Wrap(Expr a, uint32_t bits, bool is_signed);
  // kAnd, kOr or kXor. Only the low `bits` of the operands and the result have meaning.
  Expr Bitwise(Kind kind, Expr a, Expr b, uint32_t bits);
  // A kWrap, or a bitwise node with a constant, in terms of division.
  Expr Expand(Expr e);
  // With each pointer replaced by its address.
  Expr Concrete(Expr e);

  Expr True() const { return true_; }
  Expr False() const { return false_; }
  Expr NotNegative(Expr a);
  Expr Zero(Expr a);
  Expr AtMost(Expr a, Expr b) { return NotNegative(Subtract(b, a)); }
  Expr Inside(Expr a, Range range);
  Expr UnknownCondition(Traits traits) { return NotNegative(Unknown({-1, 0}, traits)); }
  Expr Choose(Expr condition, Expr a, Expr b);  // Between two conditions.
  Expr And(Expr a, Expr b) { return Choose(a, b, false_); }
  Expr Or(Expr a, Expr b) { return Choose(a, true_, b); }
  Expr Not(Expr a) { return Choose(a, false_, true_); }
  Expr Holds(Literal literal) {
    return Choose(literal.comparison, Bool(literal.holds), Bool(!literal.holds));
  }
  Expr Bool(bool value) const { return value ? true_ : false_; }
  // A simpler condition that equals `condition` wherever `given` holds.
  Expr Assuming(Expr condition, Expr given);
  // Whether some outcome of the chosen comparisons makes the condition hold.
  Expr Exists(Expr condition, absl::FunctionRef<bool(Expr)> chosen);
  // Comparisons whose outcome the condition fixes.
  std::vector<Literal> Implied(Expr condition) const;

  // Replaces nodes in each of `roots`. Set `same_values` if the new variables give no value that
  // the old ones did not, so that what is known of ranges carries over.
  void Replace(const Replacements& replacements, const std::vector<Expr*>& roots,
               bool same_values = false);
  Expr Replaced(Expr e, const Replacements& replacements);

  // Forgets the nodes made since size() was `mark`.
  uint32_t size() const { return size_; }
  void Rewind(uint32_t mark);

  // Steps taken so far. Past the limit, results are meaningless and must be thrown away.
  uint64_t work() const { return work_; }
  void Charge(uint64_t steps) { work_ += steps; }
  void Allow(uint64_t steps) { limit_ = work_ + steps; }
  bool exhausted() const { return work_ > limit_; }

 private:
  class Rewriter;
  struct Choice {
    std::array<Expr, 3> operands = {};
    uint64_t generation = 0;
    Expr result = nullptr;
  };
  struct Key {
    Kind kind = Kind::kSum;
    Expr a = nullptr;
    Expr b = nullptr;
    Expr c = nullptr;
    Int value = 0;
    const Sum* sum = nullptr;
  };

  std::pair<Node*, bool> Intern(const Key& key);  // And whether it is new.
  Expr Operation(const Key& key, Range range);
  Expr Leaf(const Key& key, Range range, Traits traits);
  Expr Narrow(Expr e, Range range);
  Expr Rebuild(Expr e, Expr a, Expr b);
  Expr DivideSimply(const Sum& sum, Int divisor);
  Expr Mask(Expr a, Int mask, uint32_t bits);
  Expr Branch(Expr comparison, Expr a, Expr b);
  Expr CompareByCases(const Sum& sum, Kind kind);
  Node& At(uint32_t id) { return chunks_[id / kChunk][id % kChunk]; }

  static constexpr uint32_t kChunk = 256;
  std::vector<std::vector<Node>> chunks_;
  uint32_t size_ = 0;
  std::vector<Node*> buckets_;
  std::vector<Choice> choices_;  // Recent results of Choose.
  uint64_t generation_ = 1;
  std::vector<Pointer> pointers_;
  Expr false_ = nullptr;
  Expr true_ = nullptr;
  uint64_t work_ = 0;
  uint64_t limit_ = UINT64_MAX;
};

// The nodes under `roots`, each once and after its operands. A load's address is left out.
std::vector<Expr> NodesOf(std::initializer_list<Expr> roots);

// The pointer that `address` is an offset from, if it is one and the offset holds no other.
Expr BaseOf(Expr address);

}  // namespace racecheck::footprint
