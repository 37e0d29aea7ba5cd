// Products, division, wrapping and bits.
#include "ptx/infer/algebra/expr.h"

namespace racecheck::footprint {
namespace {

// The newest quotient that is simply added.
Expr AddedQuotient(const Sum& sum) {
  for (auto term = sum.terms.rbegin(); term != sum.terms.rend(); ++term) {
    if (term->atom->kind == Kind::kDivide && term->factor == 1) return term->atom;
  }
  return nullptr;
}

// Whether (m * x + c) / big equals (x + offset) / small for every x in `range`. This is how
// compilers divide by a constant. With x + offset = small * q + r, what is left over after q times
// `big` is linear in q and r, so it is enough to look at their extremes.
bool SameQuotients(Int m, Int c, Int big, Int offset, Int small, Range range) {
  const Range q = (range + Range{offset, offset}).Divided(small);
  const Int base = c - m * offset;
  const Range left_over =
      q.Scaled(m * small - big) + Range{0, small - 1}.Scaled(m) + Range{base, base};
  return left_over.Within({0, big - 1});
}

// The bits that a value, which is not negative, may have set.
Int PossibleBits(Expr e) {
  const Int all = Pow2(BitLength(e->range.hi)) - 1;
  if (e->kind != Kind::kSum) return all;
  const Int alignment = Gcd(Gcd(Sum(e).CommonFactor(), e->value), Pow2(64));
  Int bits = e->value;
  bool apart = e->value >= 0;
  for (const Term& term : e->terms) {
    const Range range = term.atom->range.Scaled(term.factor);
    const Int own = (Pow2(BitLength(range.hi)) - 1) & -(term.factor & -term.factor);
    apart &= range.lo >= 0 && (bits & own) == 0;
    bits |= own;
  }
  return all & (apart ? bits : -alignment);
}

int CountRuns(Int mask) { return std::popcount(static_cast<uint64_t>(mask & ~(mask << 1))); }

Int Reverse(Int x, uint32_t bits) {
  Int reversed = 0;
  for (uint32_t i = 0; i < bits; ++i) reversed |= (x >> i & 1) << (bits - 1 - i);
  return reversed;
}

}  // namespace

Expr Algebra::Multiply(Expr a, Expr b) {
  if (a->is_constant()) return Scale(b, a->value);
  if (b->is_constant()) return Scale(a, b->value);
  a = Concrete(a);
  b = Concrete(b);
  if (a->is_constant() || b->is_constant()) return Multiply(a, b);
  if (a->id > b->id) std::swap(a, b);
  const Range range = a->range.Scaled(b->range.lo).Join(a->range.Scaled(b->range.hi));
  return Operation({.kind = Kind::kMultiply, .a = a, .b = b}, range);
}

// The quotient as a sum, if each term carries the same amount into it everywhere.
Expr Algebra::DivideSimply(const Sum& sum, Int divisor) {
  for (const auto remainder_of : {FloorMod, CenteredMod}) {
    Sum whole;
    Range rest = {sum.constant, sum.constant};
    for (const Term& term : sum.terms) {
      const Int remainder = remainder_of(term.factor, divisor);
      whole.Add(term.atom, (term.factor - remainder) / divisor);
      rest = rest + term.atom->range.Scaled(remainder);
    }
    if (const Range carry = rest.Divided(divisor); carry.single()) {
      whole.constant = carry.lo;
      return Make(whole);
    }
  }
  return nullptr;
}

Expr Algebra::Divide(Expr a, Int divisor) {
  if (divisor == 1) return a;
  a = Concrete(a);
  const Range range = a->range.Divided(divisor);
  if (range.single()) return Constant(range.lo);
  const Sum sum(a);

  if (const Int common = sum.CommonFactor(); common > 1 && common <= divisor) {
    Sum x;
    for (const Term& term : sum.terms) x.Add(term.atom, term.factor / common);
    const Int small = (divisor + common / 2) / common;
    const Int offset = FloorDiv(sum.constant, common);
    const Range xs =
        Make(x)->range.Meet((a->range + Range{-sum.constant, -sum.constant}).Divided(common));
    for (const Int shift : {offset, offset - 1}) {
      if (divisor % common == 0 || SameQuotients(common, sum.constant, divisor, shift, small, xs)) {
        x.constant = shift;
        return Narrow(Divide(Make(x), small), range);
      }
    }
  }
  if (const Expr simple = DivideSimply(sum, divisor)) return Narrow(simple, range);

  Sum whole;
  Sum rest;
  whole.constant = FloorDiv(sum.constant, divisor);
  rest.constant = FloorMod(sum.constant, divisor);
  for (const Term& term : sum.terms) {
    const bool divides = term.factor % divisor == 0;
    (divides ? whole : rest).Add(term.atom, divides ? term.factor / divisor : term.factor);
  }
  if (!whole.terms.empty()) return Narrow(Make(whole.Add(Divide(Make(rest), divisor), 1)), range);

  if (const Expr inner = AddedQuotient(sum)) {  // (x / c + y) / d  is  (x + c * y) / (c * d).
    Sum fused;
    fused.Add(sum, inner->value).Remove(inner);
    fused.Add(inner->a, 1);
    const Int both = Times(inner->value, divisor);
    if (!fused.overflowed && both < kUnbounded) return Narrow(Divide(Make(fused), both), range);
  }
  const Expr dividend = Make(rest);
  const Expr quotient = Operation({.kind = Kind::kDivide, .a = dividend, .value = divisor},
                                  dividend->range.Divided(divisor));
  return Narrow(Add(quotient, whole.constant), range);
}

Expr Algebra::Modulo(Expr a, Int divisor) {
  if ((divisor & (divisor - 1)) == 0 && divisor > 1) a = Truncate(a, BitLength(divisor) - 1);
  a = Concrete(a);
  return Narrow(Add(a, Divide(a, divisor), -divisor), {0, divisor - 1});
}

Expr Algebra::Quotient(Expr a, Expr divisor) {
  a = Concrete(a);
  divisor = Concrete(divisor);
  if (divisor->is_constant() && divisor->value > 0) return Divide(a, divisor->value);
  if (divisor->range.hi <= 0) return Unknown(Range::OfType(65, true), kUnmodelled);
  const Range range =
      divisor->range.lo <= 0
          ? Range::OfType(65, true)
          : a->range.Divided(divisor->range.lo).Join(a->range.Divided(divisor->range.hi));
  return Operation({.kind = Kind::kQuotient, .a = a, .b = divisor}, range);
}

Expr Algebra::Minimum(Expr a, Expr b) {
  if (a->Has(kAddress) || b->Has(kAddress)) return Select(AtMost(a, b), a, b);
  const Range gap = Subtract(b, a)->range;
  if (gap.lo >= 0) return a;
  if (gap.hi <= 0) return b;
  if (a->id > b->id) std::swap(a, b);
  return Operation({.kind = Kind::kMinimum, .a = a, .b = b},
                   {std::min(a->range.lo, b->range.lo), std::min(a->range.hi, b->range.hi)});
}

Expr Algebra::Apply(Function function, Expr a) {
  a = Concrete(a);
  const auto at = [&](Int x) -> Int {
    switch (function) {
      case Function::kPowerOfTwo:
        return Pow2(std::clamp<Int>(x, 0, 64));
      case Function::kCountOnes:
        return std::popcount(static_cast<uint64_t>(x));
      case Function::kBitLength:
        return BitLength(std::max<Int>(x, 0));
      case Function::kReverse32:
        return Reverse(x, 32);
      case Function::kReverse64:
        return Reverse(x, 64);
    }
    return 0;
  };
  if (a->is_constant()) return Constant(at(a->value));
  Range range = {at(a->range.lo), at(a->range.hi)};
  if (function == Function::kCountOnes) range = {0, 64};
  if (function == Function::kReverse32) range = Range::OfType(32, false);
  if (function == Function::kReverse64) range = Range::OfType(64, false);
  return Operation({.kind = Kind::kFunction, .a = a, .value = static_cast<Int>(function)}, range);
}

Expr Algebra::Truncate(Expr a, uint32_t bits) {
  const Int modulus = Pow2(bits);
  const Sum sum(a);
  Sum plain;
  plain.constant = sum.constant;
  bool changed = false;
  for (const auto& [atom, factor] : sum.terms) {
    if (atom->kind == Kind::kPointer && bits < 64) {
      pointers_[atom->value].examined |= modulus - 1;
      plain.Add(Constant(FloorMod(atom->range.lo, modulus)), factor);
      changed = true;
    } else if (atom->kind == Kind::kWrap && Abs(atom->value) + BitLength(factor & -factor) > bits) {
      changed |= !Sum().Add(atom->a, factor).overflowed;
      plain.Add(Sum().Add(atom->a, factor).overflowed ? atom : atom->a, factor);
    } else {
      plain.Add(atom, factor);
    }
  }
  const auto reduce = [&](Int x) {
    if (Abs(x) < modulus / 2) return x;
    changed |= x != -modulus / 2;
    return CenteredMod(x, modulus);
  };
  Sum reduced;
  reduced.overflowed = plain.overflowed;
  reduced.constant = reduce(plain.constant);
  for (const Term& term : plain.terms) reduced.Add(term.atom, reduce(term.factor));
  return changed ? Make(reduced) : a;
}

Expr Algebra::Wrap(Expr a, uint32_t bits, bool is_signed) {
  const Range type = Range::OfType(bits, is_signed);
  if (a->Has(kAddress)) {
    // An offset from a pointer stays inside the address space.
    const Expr base = BaseOf(a);
    if (bits == 64 && base != nullptr && Subtract(a, base)->range.Within(Range::OfType(63, true))) {
      return a;
    }
    if (bits == 64 && a->range.Within(Range::OfType(63, false))) return a;
    a = Concrete(bits < 64 ? Truncate(a, bits) : a);
  }
  if (a->range.Within(type)) return a;
  const auto shifted = [&](Expr e) -> Expr {
    const Range turns = (e->range + Range{-type.lo, -type.lo}).Divided(Pow2(bits));
    return turns.single() ? Add(e, -turns.lo * Pow2(bits)) : nullptr;
  };
  if (const Expr simple = shifted(a)) return simple;
  a = Truncate(a, bits);
  if (const Expr simple = shifted(a)) return simple;
  return Operation({.kind = Kind::kWrap, .a = a, .value = is_signed ? -Int{bits} : Int{bits}},
                   type);
}

// Each run of ones keeps the difference of two remainders.
Expr Algebra::Mask(Expr a, Int mask, uint32_t bits) {
  Expr result = false_;
  for (Int rest = mask; rest != 0;) {
    const Int low = rest & -rest;
    const Int high = (rest + low) & -(rest + low);
    rest -= high - low;
    if (high == Pow2(bits)) {
      result = Add(result, low == 1 ? a : Subtract(a, Modulo(a, low)));
    } else {
      const Expr field = Divide(Truncate(a, BitLength(high) - 1), low);
      result = Add(result, Modulo(field, high / low), low);
    }
  }
  return result;
}

Expr Algebra::Bitwise(Kind kind, Expr a, Expr b, uint32_t bits) {
  if (a->is_constant()) std::swap(a, b);
  if (a == b) return kind == Kind::kXor ? false_ : a;
  b = Concrete(Wrap(b, bits, /*is_signed=*/false));
  // x | y and x ^ y are x + y less what they share, once and twice.
  const auto from_shared = [&](Expr shared) {
    return kind == Kind::kAnd ? shared : Add(Add(a, b), shared, kind == Kind::kOr ? -1 : -2);
  };
  if (b->is_constant()) {
    const bool all = b->value == Pow2(bits) - 1;
    if (a->is_constant()) return from_shared(Constant(a->value & b->value));
    if (all || a->Has(kAddress) || (kind == Kind::kAnd && CountRuns(b->value) <= 2)) {
      return from_shared(Mask(a, b->value, bits));
    }
    if (Sum(a).CommonFactor() % Pow2(BitLength(b->value)) == 0) {
      return from_shared(Constant(Sum(a).constant & b->value));
    }
  }
  a = Concrete(Wrap(a, bits, /*is_signed=*/false));
  if (a->is_constant()) return Bitwise(kind, a, b, bits);
  const Int either = PossibleBits(a) | PossibleBits(b);
  if ((PossibleBits(a) & PossibleBits(b)) == 0) return from_shared(false_);
  Range range = {0, either};
  if (kind == Kind::kAnd) range.hi = std::min(a->range.hi, b->range.hi);
  if (kind == Kind::kOr) range.lo = std::max(a->range.lo, b->range.lo);
  return Operation({.kind = kind, .a = a, .b = b, .value = bits}, range);
}

Expr Algebra::Expand(Expr e) {
  if (e->kind == Kind::kWrap) {
    const Int modulus = Pow2(Abs(e->value));
    return Add(e->a, Divide(Add(e->a, e->value < 0 ? modulus / 2 : 0), modulus), -modulus);
  }
  const Expr shared = Mask(e->a, e->b->value, e->value + 1);
  if (e->kind == Kind::kAnd) return shared;
  return Add(Add(e->a, e->b), shared, e->kind == Kind::kOr ? -1 : -2);
}

}  // namespace racecheck::footprint
