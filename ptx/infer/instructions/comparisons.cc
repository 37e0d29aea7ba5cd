// Comparisons, logic on predicates, and choices between two values.
#include <algorithm>

#include "ptx/infer/instructions/families.h"

namespace racecheck::footprint {
namespace {

template <Formula kFormula>
void Decides(Execution& x) {
  x.GiveCondition(kFormula(x));
}

Expr Differ(Algebra& m, Expr a, Expr b) { return m.Choose(a, m.Not(b), b); }

Expr Comparison(Execution& x) {
  using enum Modifier;
  Algebra& m = x.algebra;
  const Step& step = x.step;
  const Type type = step.source_type;
  Expr holds = nullptr;
  if (!type.is_integer()) {
    const Expr a = m.Concrete(x.Bits(1, type));
    const Expr b = m.Concrete(x.Bits(2, type));
    const auto outcome = a->is_constant() && b->is_constant()
                             ? CompareFloats(step, a->value, b->value)
                             : std::nullopt;
    holds = outcome ? m.Bool(*outcome) : m.UnknownCondition(a->traits | b->traits);
  } else if (step.HasAny(kEq, kNe)) {
    const Expr a = x.Bits(1, type);
    const Expr b = x.Bits(2, type);
    holds = m.Zero(m.Wrap(m.Subtract(a, b), std::min(type.bits, 64u), /*is_signed=*/true));
    if (step.Has(kNe)) holds = m.Not(holds);
  } else {
    const Expr a = x.Value(1, type);
    const Expr b = x.Value(2, type);
    if (step.HasAny(kLe, kLs)) holds = m.AtMost(a, b);
    if (step.HasAny(kGe, kHs)) holds = m.AtMost(b, a);
    if (step.HasAny(kLt, kLo)) holds = m.Not(m.AtMost(b, a));
    if (step.HasAny(kGt, kHi)) holds = m.Not(m.AtMost(a, b));
  }
  if (holds == nullptr || step.operands.size() < 4) return holds;
  const Expr other = x.Condition(3);
  if (step.Has(kXor)) return Differ(m, holds, other);
  return step.Has(kOr) ? m.Or(holds, other) : m.And(holds, other);
}

void SetPredicate(Execution& x) {
  const Expr holds = Comparison(x);
  x.GiveCondition(holds);
  // In  p|q,  q is the complement. On packed halves each has a comparison of its own.
  const std::vector<ptx::Operand>& pair = x.OperandAt(0).elements;
  const Type type = x.step.source_type;
  if (holds == nullptr || pair.empty() || !(type.is_integer() || type.is_f32_or_f64())) return;
  x.frame.AssignCondition(pair[0], holds, x.threads.guard);
  if (x.step.operands.size() != 3) return;
  x.frame.AssignCondition(pair.back(), x.algebra.Not(holds), x.threads.guard);
}

Expr Mask(Execution& x) {
  const Expr holds = Comparison(x);
  if (holds == nullptr) return nullptr;
  return x.algebra.Select(holds, x.algebra.Constant(-1), x.algebra.False());
}

Expr Same(Execution& x) { return x.Condition(1); }
Expr Not(Execution& x) { return x.algebra.Not(x.Condition(1)); }
Expr And(Execution& x) { return x.algebra.And(x.Condition(1), x.Condition(2)); }
Expr Or(Execution& x) { return x.algebra.Or(x.Condition(1), x.Condition(2)); }
Expr Xor(Execution& x) { return Differ(x.algebra, x.Condition(1), x.Condition(2)); }

Expr Vote(Execution& x) {
  const Expr vote = x.Condition(1);
  return vote->is_constant() && !x.step.Has(Modifier::kUni) && x.IsRunByAll() ? vote : nullptr;
}

Expr IsInSpace(Execution& x) {
  const Space space = x.step.source_space;
  const Expr base = BaseOf(x.Bits(1, {}));
  if (base == nullptr || space == Space::kConst) return nullptr;
  const Pointer& pointer = x.algebra.pointer(base->value);
  if (pointer.space == Pointer::Space::kLocal) return x.algebra.Bool(space == Space::kLocal);
  const bool is_argument = pointer.space == Pointer::Space::kGlobal && pointer.argument;
  return is_argument ? x.algebra.Bool(space == Space::kGlobal) : nullptr;
}

Expr Select(Execution& x) { return x.algebra.Select(x.Condition(3), x.Bits(1), x.Bits(2)); }

Expr SelectBySign(Execution& x) {
  if (!x.step.source_type.is_signed()) return nullptr;
  return x.algebra.Select(x.algebra.NotNegative(x.Value(3, kS32)), x.Bits(1), x.Bits(2));
}

constexpr Meaning kTable[] = {
    {"setp", Always, SetPredicate},           {"set", OnIntegers, Gives<Mask>},
    {"mov", OnPredicates, Decides<Same>},     {"not", OnPredicates, Decides<Not>},
    {"and", OnPredicates, Decides<And>},      {"or", OnPredicates, Decides<Or>},
    {"xor", OnPredicates, Decides<Xor>},      {"vote", OnPredicates, Decides<Vote>},
    {"isspacep", Always, Decides<IsInSpace>}, {"selp", OnWords, Gives<Select>},
    {"slct", OnWords, Gives<SelectBySign>},
};

}  // namespace

Family Comparisons() { return kTable; }

}  // namespace racecheck::footprint
