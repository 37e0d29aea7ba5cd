// Comparisons, conditions and selection.
#include "absl/container/flat_hash_map.h"
#include "ptx/infer/algebra/expr.h"

namespace racecheck::footprint {
namespace {

constexpr int kMaxForksSearched = 64;

// The comparison that a condition tests first, or null if it is constant.
Expr TopOf(Expr condition) {
  if (condition->kind == Kind::kBranch) return condition->a;
  return condition->is_comparison() ? condition : nullptr;
}

Expr Newer(Expr a, Expr b) { return a == nullptr || (b != nullptr && b->id > a->id) ? b : a; }

// The condition once `comparison`, than which it has none newer, has come out one way.
Expr After(const Algebra& algebra, Expr condition, Expr comparison, bool holds) {
  if (TopOf(condition) != comparison) return condition;
  if (condition == comparison) return algebra.Bool(holds);
  return holds ? condition->b : condition->c;
}

std::vector<Literal> ImpliedBy(const Algebra& algebra, Expr condition, int& forks) {
  std::vector<Literal> literals;
  while (const Expr top = TopOf(condition)) {
    const Expr yes = After(algebra, condition, top, true);
    const Expr no = After(algebra, condition, top, false);
    if (yes == algebra.False() || no == algebra.False()) {
      literals.push_back({top, no == algebra.False()});
      condition = literals.back().holds ? yes : no;
      continue;
    }
    if (++forks > kMaxForksSearched) break;
    const std::vector<Literal> one_way = ImpliedBy(algebra, yes, forks);
    for (const Literal& literal : ImpliedBy(algebra, no, forks)) {
      if (std::ranges::count(one_way, literal) != 0) literals.push_back(literal);
    }
    break;
  }
  return literals;
}

// Whether it is a pointer plus an offset that cannot bring it to zero, whatever its address.
bool IsPositive(const Sum& sum) {
  Sum offset = sum;
  bool has_base = false;
  for (const Term& term : sum.terms) {
    if (!term.atom->Has(kAddress)) continue;
    if (term.atom->kind != Kind::kPointer || term.factor < 0) return false;
    offset.Remove(term.atom);
    has_base = true;
  }
  return has_base && offset.Bounds().lo > -Int{kLowestAddress};
}

}  // namespace

// Compares each side of a choice that is all that varies, as when a flag is kept in an integer.
Expr Algebra::CompareByCases(const Sum& sum, Kind kind) {
  if (sum.terms.size() != 1) return nullptr;
  const auto [atom, factor] = sum.terms[0];
  if (atom->kind != Kind::kSelect) return nullptr;
  if (!atom->b->is_constant() && !atom->c->is_constant() && !atom->Has(kAddress)) return nullptr;
  const auto compare = [&](Expr side) {
    const Expr value = Add(Constant(sum.constant), side, factor);
    return kind == Kind::kZero ? Zero(value) : NotNegative(value);
  };
  if (exhausted()) return false_;
  const Expr yes = compare(atom->b);
  return Choose(atom->a, yes, compare(atom->c));
}

Expr Algebra::NotNegative(Expr a) {
  const Sum sum(a);
  if (a->Has(kAddress)) {
    if (IsPositive(sum) || exhausted()) return true_;
    const Expr by_cases = CompareByCases(sum, Kind::kNotNegative);
    return by_cases != nullptr ? by_cases : NotNegative(Concrete(a));
  }
  if (a->range.lo >= 0) return true_;
  if (a->range.hi < 0 || exhausted()) return false_;
  if (const Expr by_cases = CompareByCases(sum, Kind::kNotNegative)) return by_cases;

  // A comparison and its opposite share a node.
  if (sum.terms[0].factor < 0) return Not(NotNegative(Add(Scale(a, -1), -1)));
  if (const Int common = sum.CommonFactor(); common > 1) return NotNegative(Divide(a, common));

  for (auto term = sum.terms.rbegin(); term != sum.terms.rend(); ++term) {
    const auto [atom, factor] = *term;
    if (atom->kind == Kind::kMinimum && sum.terms.size() <= 4) {
      const Expr rest = Add(a, atom, -factor);
      const Expr first = NotNegative(Add(rest, atom->a, factor));
      const Expr second = NotNegative(Add(rest, atom->b, factor));
      return factor > 0 ? And(first, second) : Or(first, second);
    }
    if (atom->kind == Kind::kDivide && Abs(factor) == 1) {  // x / d + y >= 0  is  x + d * y >= 0.
      Sum scaled;
      scaled.Add(sum, atom->value).Remove(atom);
      scaled.Add(atom->a, factor).Add(true_, factor < 0 ? atom->value - 1 : 0);
      if (!scaled.overflowed) return NotNegative(Make(scaled));
    }
  }
  return Operation({.kind = Kind::kNotNegative, .a = a}, {0, 1});
}

Expr Algebra::Zero(Expr a) {
  const Sum sum(a);
  if (a->Has(kAddress)) {
    if (IsPositive(sum) || IsPositive(Sum().Add(sum, -1)) || exhausted()) return false_;
    const Expr by_cases = CompareByCases(sum, Kind::kZero);
    return by_cases != nullptr ? by_cases : Zero(Concrete(a));
  }
  if (a->range.lo >= 0) return NotNegative(Scale(a, -1));
  if (a->range.hi <= 0) return NotNegative(a);
  if (exhausted()) return false_;
  if (const Expr by_cases = CompareByCases(sum, Kind::kZero)) return by_cases;
  const Int common = sum.CommonFactor();
  if (sum.constant % common != 0) return false_;
  if (common > 1) return Zero(Divide(a, common));
  return Operation({.kind = Kind::kZero, .a = sum.terms[0].factor < 0 ? Scale(a, -1) : a}, {0, 1});
}

Expr Algebra::Inside(Expr a, Range range) {
  const Expr above = NotNegative(Add(a, -range.lo));
  return And(above, AtMost(a, Constant(range.hi)));
}

Expr Algebra::Branch(Expr comparison, Expr a, Expr b) {
  if (a == b) return a;
  if (a == true_ && b == false_) return comparison;
  return Operation({.kind = Kind::kBranch, .a = comparison, .b = a, .c = b}, {0, 1});
}

Expr Algebra::Choose(Expr condition, Expr a, Expr b) {
  if (condition == true_ || a == b) return a;
  if (condition == false_) return b;
  if (a == condition) a = true_;
  if (b == condition) b = false_;
  if (a == true_ && b == false_) return condition;
  if (exhausted()) return false_;
  const std::array<Expr, 3> operands = {condition, a, b};
  const size_t slot = (condition->hash + 3 * a->hash + 7 * b->hash) & (choices_.size() - 1);
  if (choices_[slot].generation == generation_ && choices_[slot].operands == operands) {
    return choices_[slot].result;
  }
  ++work_;
  const Expr top = Newer(TopOf(condition), Newer(TopOf(a), TopOf(b)));
  const auto side = [&](bool holds) {
    return Choose(After(*this, condition, top, holds), After(*this, a, top, holds),
                  After(*this, b, top, holds));
  };
  const Expr yes = side(true);
  const Expr result = Branch(top, yes, side(false));
  if (!exhausted()) choices_[slot] = {operands, generation_, result};
  return result;
}

Expr Algebra::Assuming(Expr condition, Expr given) {
  absl::flat_hash_map<std::pair<Expr, Expr>, Expr> known;
  const auto simplify = [&](const auto& self, Expr f, Expr care) -> Expr {
    if (care->is_constant() || f->is_constant() || exhausted()) return f;
    if (f == care) return true_;
    if (const auto found = known.find({f, care}); found != known.end()) return found->second;
    ++work_;
    const Expr top = Newer(TopOf(f), TopOf(care));
    const Expr care_yes = After(*this, care, top, true);
    const Expr care_no = After(*this, care, top, false);
    Expr result = nullptr;
    if (TopOf(f) != top) {
      result = self(self, f, Or(care_yes, care_no));
    } else if (care_yes == false_ || care_no == false_) {
      const bool holds = care_no == false_;
      result = self(self, After(*this, f, top, holds), holds ? care_yes : care_no);
    } else {
      const Expr yes = self(self, After(*this, f, top, true), care_yes);
      result = Branch(top, yes, self(self, After(*this, f, top, false), care_no));
    }
    return known[{f, care}] = result;
  };
  return simplify(simplify, condition, given);
}

Expr Algebra::Exists(Expr condition, absl::FunctionRef<bool(Expr)> chosen) {
  absl::flat_hash_map<Expr, Expr> known;
  const auto quantify = [&](const auto& self, Expr f) -> Expr {
    const Expr top = TopOf(f);
    if (top == nullptr) return f;
    if (const auto found = known.find(f); found != known.end()) return found->second;
    const Expr yes = self(self, After(*this, f, top, true));
    const Expr no = self(self, After(*this, f, top, false));
    return known[f] = chosen(top) ? Or(yes, no) : Branch(top, yes, no);
  };
  return quantify(quantify, condition);
}

std::vector<Literal> Algebra::Implied(Expr condition) const {
  int forks = 0;
  std::vector<Literal> literals = ImpliedBy(*this, condition, forks);
  std::ranges::reverse(literals);
  return literals;
}

Expr Algebra::Select(Expr condition, Expr a, Expr b) {
  if (condition == true_ || a == b) return a;
  if (condition == false_) return b;
  if (a->kind == Kind::kSelect && a->a == condition) return Select(condition, a->b, b);
  if (b->kind == Kind::kSelect && b->a == condition) return Select(condition, a, b->c);
  // What both sides add stays outside, where a base or a loop's counter can be seen.
  Sum shared;
  const Sum other(b);
  for (const Term& term : Sum(a).terms) {
    if (std::ranges::count(other.terms, term) != 0) shared.terms.push_back(term);
  }
  const Range range = a->range.Join(b->range);
  if (shared.terms.empty()) {
    return Operation({.kind = Kind::kSelect, .a = condition, .b = a, .c = b}, range);
  }
  const Expr common = Make(shared);
  const Expr yes = Make(Sum(a).Add(shared, -1));
  return Narrow(Add(common, Select(condition, yes, Make(Sum(b).Add(shared, -1)))), range);
}

}  // namespace racecheck::footprint
