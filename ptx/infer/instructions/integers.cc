// Arithmetic on integers, and on their bits.
#include <optional>

#include "ptx/infer/instructions/families.h"

namespace racecheck::footprint {
namespace {

Expr Complement(Algebra& m, Expr bits) { return m.Subtract(m.Constant(-1), bits); }
Expr UnsignedValue(Execution& x, size_t position) {
  return x.Value(position, {Type::Class::kUnsigned, x.step.type.bits});
}

Expr Add(Execution& x) { return x.algebra.Add(x.Bits(1), x.Bits(2)); }
Expr Subtract(Execution& x) { return x.algebra.Subtract(x.Bits(1), x.Bits(2)); }
Expr Negate(Execution& x) { return x.algebra.Scale(x.Bits(1), -1); }
Expr Minimum(Execution& x) { return x.algebra.Minimum(x.Value(1), x.Value(2)); }
Expr Maximum(Execution& x) { return x.algebra.Maximum(x.Value(1), x.Value(2)); }

Expr Magnitude(Execution& x) {
  const Expr value = x.Value(1);
  return x.algebra.Maximum(value, x.algebra.Scale(value, -1));
}

Expr Product(Execution& x) {
  Algebra& m = x.algebra;
  const uint32_t bits = x.step.type.bits;
  if (x.step.Has(Modifier::kLo)) {
    Expr a = x.Bits(1);
    Expr b = x.Bits(2);
    // A constant may be held in any of its congruent forms, and the smallest keeps ranges tight.
    if (!a->Has(kAddress)) a = m.Truncate(a, bits);
    if (!b->Has(kAddress)) b = m.Truncate(b, bits);
    if (!a->is_constant() && !b->is_constant()) {
      a = m.Wrap(a, bits, /*is_signed=*/true);
      b = m.Wrap(b, bits, /*is_signed=*/true);
    }
    return m.Truncate(m.Multiply(a, b), bits);
  }
  const Expr a = x.Value(1);
  const Expr b = x.Value(2);
  if (!x.step.Has(Modifier::kHi)) return m.Multiply(a, b);
  if (bits == 64 && a->is_constant() && b->is_constant()) {
    // The whole product may not fit, so it is taken in halves.
    const Int low = a->value * FloorMod(b->value, Pow2(32));
    return m.Constant((a->value * (b->value >> 32) + (low >> 32)) >> 32);
  }
  return m.Divide(m.Multiply(a, b), Pow2(bits));
}

Expr Product24(Execution& x) {
  if (x.step.Has(Modifier::kHi)) return nullptr;
  const Expr a = x.Value(1, {x.step.type.of, 24});
  return x.algebra.Multiply(a, x.Value(2, {x.step.type.of, 24}));
}

template <Formula kProduct>
Expr MultiplyAdd(Execution& x) {
  const Expr product = kProduct(x);
  Type addend = x.step.type;
  if (x.step.Has(Modifier::kWide)) addend.bits *= 2;
  return product == nullptr ? nullptr : x.algebra.Add(product, x.Bits(3, addend));
}

enum class Part : uint8_t { kQuotient, kRemainder };

// Rounds toward zero, as C does.
template <Part kPart>
Expr Division(Execution& x) {
  Algebra& m = x.algebra;
  const Expr a = m.Concrete(x.Value(1));
  const Expr b = m.Concrete(x.Value(2));
  if (b == m.False()) return nullptr;
  const Expr b_is_positive = m.NotNegative(b);
  const Expr divisor = m.Select(b_is_positive, b, m.Scale(b, -1));
  const auto of_magnitude = [&](Expr n) {
    if (kPart == Part::kQuotient) return m.Quotient(n, divisor);
    if (divisor->is_constant()) return m.Modulo(n, divisor->value);
    return m.Subtract(n, m.Multiply(m.Quotient(n, divisor), divisor));
  };
  const Expr a_is_positive = m.NotNegative(a);
  Expr result = a_is_positive == m.False() ? nullptr : of_magnitude(a);
  if (a_is_positive != m.True()) {
    const Expr mirrored = m.Scale(of_magnitude(m.Scale(a, -1)), -1);
    result = result == nullptr ? mirrored : m.Select(a_is_positive, result, mirrored);
  }
  return kPart == Part::kRemainder ? result : m.Select(b_is_positive, result, m.Scale(result, -1));
}

template <Kind kKind>
Expr Bitwise(Execution& x) {
  return x.algebra.Bitwise(kKind, x.Bits(1), x.Bits(2), x.step.type.bits);
}

Expr Invert(Execution& x) { return Complement(x.algebra, x.Bits(1)); }

Expr IsZero(Execution& x) {
  return x.algebra.Select(x.algebra.Zero(x.Value(1)), x.algebra.True(), x.algebra.False());
}

// Two to the power of a shift's amount.
Expr ShiftFactor(Execution& x, size_t position) {
  Algebra& m = x.algebra;
  const Expr amount = x.Value(position, kU32);
  return m.Apply(Function::kPowerOfTwo, x.step.Has(Modifier::kWrap)
                                            ? m.Modulo(amount, 32)
                                            : m.Minimum(amount, m.Constant(x.step.type.bits)));
}

Expr ShiftLeft(Execution& x) {
  Algebra& m = x.algebra;
  const Expr factor = ShiftFactor(x, 2);
  Expr bits = x.Bits(1);
  if (!bits->Has(kAddress)) bits = m.Truncate(bits, x.step.type.bits);
  return m.Truncate(m.Multiply(bits, factor), x.step.type.bits);
}

Expr ShiftRight(Execution& x) {
  const Expr factor = ShiftFactor(x, 2);
  return x.algebra.Quotient(x.Value(1), factor);
}

Expr FunnelShift(Execution& x) {
  Algebra& m = x.algebra;
  const Expr factor = ShiftFactor(x, 3);
  const Expr both = m.Add(x.Value(1, kU32), x.Value(2, kU32), Pow2(32));
  if (!x.step.Has(Modifier::kLeft)) return m.Quotient(both, factor);
  return m.Divide(m.Multiply(both, factor), Pow2(32));
}

struct BitField {
  Expr host = nullptr;
  Expr unit = nullptr;  // The worth of its lowest bit.
  Expr value = nullptr;
  uint32_t bits = 0;
};

// The operands from `first` on are the host, the position and the length.
std::optional<BitField> BitFieldAt(Execution& x, size_t first) {
  Algebra& m = x.algebra;
  const Expr position = m.Modulo(x.Value(first + 1, kU32), 256);
  const Expr length = m.Modulo(x.Value(first + 2, kU32), 256);
  if (!length->is_constant() || length->value == 0 ||
      position->range.hi + length->value > x.step.type.bits) {
    return std::nullopt;
  }
  const Expr unit = m.Apply(Function::kPowerOfTwo, position);
  const Expr host = UnsignedValue(x, first);
  const auto bits = static_cast<uint32_t>(length->value);
  return BitField{host, unit, m.Modulo(m.Quotient(host, unit), Pow2(bits)), bits};
}

Expr ExtractField(Execution& x) {
  const std::optional<BitField> field = BitFieldAt(x, 1);
  return field ? x.algebra.Wrap(field->value, field->bits, x.step.type.is_signed()) : nullptr;
}

Expr InsertField(Execution& x) {
  Algebra& m = x.algebra;
  const std::optional<BitField> field = BitFieldAt(x, 2);
  if (!field) return nullptr;
  const Expr change = m.Subtract(m.Modulo(x.Bits(1), Pow2(field->bits)), field->value);
  return m.Add(field->host, m.Multiply(change, field->unit));
}

// The last operand of prmt or lop3. Their other modes are not followed.
std::optional<Int> TableAt(Execution& x, size_t position) {
  const Expr table = x.Value(position, kU32);
  if (!table->is_constant() || x.step.modifiers.any() || !x.step.unknown_modifiers.empty() ||
      (x.TraitsOfInputs() & kAlwaysUnknown) != 0) {
    return std::nullopt;
  }
  return table->value;
}

Expr TruthTable(Execution& x) {
  Algebra& m = x.algebra;
  const std::optional<Int> table = TableAt(x, 4);
  if (!table) return nullptr;
  Expr result = m.False();
  for (int row = 0; row < 8; ++row) {
    if ((*table >> row & 1) == 0) continue;
    Expr matching = m.Constant(-1);
    for (int i = 0; i < 3; ++i) {
      const Expr input = x.Bits(3 - i);
      matching =
          m.Bitwise(Kind::kAnd, matching, (row >> i & 1) != 0 ? input : Complement(m, input), 32);
    }
    result = m.Add(result, matching);  // No bit matches two rows.
  }
  return result;
}

Expr PermuteBytes(Execution& x) {
  Algebra& m = x.algebra;
  const std::optional<Int> table = TableAt(x, 3);
  if (!table) return nullptr;
  Expr result = m.False();
  for (int i = 0; i < 4; ++i) {
    const int choice = *table >> 4 * i & 15;
    Expr byte = m.Modulo(m.Divide(x.Bits(1 + (choice >> 2 & 1)), Pow2(8 * (choice & 3))), 256);
    if (choice >= 8) byte = m.Scale(m.Divide(byte, 128), 255);
    result = m.Add(result, byte, Pow2(8 * i));
  }
  return result;
}

Expr CountOnes(Execution& x) { return x.algebra.Apply(Function::kCountOnes, UnsignedValue(x, 1)); }

Expr CountLeadingZeros(Execution& x) {
  const Expr length = x.algebra.Apply(Function::kBitLength, UnsignedValue(x, 1));
  return x.algebra.Subtract(x.algebra.Constant(x.step.type.bits), length);
}

Expr Reverse(Execution& x) {
  const Function reverse = x.step.type.bits == 32 ? Function::kReverse32 : Function::kReverse64;
  return x.algebra.Apply(reverse, UnsignedValue(x, 1));
}

Expr FindHighestBit(Execution& x) {
  Algebra& m = x.algebra;
  if (x.step.type.is_signed()) return nullptr;
  const Expr length = m.Apply(Function::kBitLength, x.Value(1));
  if (!x.step.Has(Modifier::kShiftAmount)) return m.Add(length, -1);
  return m.Select(m.Zero(length), m.Constant(-1), m.Subtract(m.Constant(x.step.type.bits), length));
}

constexpr Meaning kTable[] = {
    {"add", OnIntegers, Gives<Add>},
    {"sub", OnIntegers, Gives<Subtract>},
    {"neg", OnIntegers, Gives<Negate>},
    {"abs", OnIntegers, Gives<Magnitude>},
    {"min", OnIntegers, Gives<Minimum>},
    {"max", OnIntegers, Gives<Maximum>},
    {"mul", OnIntegers, Gives<Product>},
    {"mul24", OnIntegers, Gives<Product24>},
    {"mad", OnIntegers, Gives<MultiplyAdd<Product>>},
    {"mad24", OnIntegers, Gives<MultiplyAdd<Product24>>},
    {"div", OnIntegers, Gives<Division<Part::kQuotient>>},
    {"rem", OnIntegers, Gives<Division<Part::kRemainder>>},
    {"and", OnIntegers, Gives<Bitwise<Kind::kAnd>>},
    {"or", OnIntegers, Gives<Bitwise<Kind::kOr>>},
    {"xor", OnIntegers, Gives<Bitwise<Kind::kXor>>},
    {"not", OnIntegers, Gives<Invert>},
    {"cnot", OnIntegers, Gives<IsZero>},
    {"shl", OnIntegers, Gives<ShiftLeft>},
    {"shr", OnIntegers, Gives<ShiftRight>},
    {"shf", OnIntegers, Gives<FunnelShift>},
    {"bfe", OnIntegers, Gives<ExtractField>},
    {"bfi", OnIntegers, Gives<InsertField>},
    {"lop3", OnIntegers, Gives<TruthTable>},
    {"prmt", OnIntegers, Gives<PermuteBytes>},
    {"popc", OnIntegers, Gives<CountOnes>},
    {"clz", OnIntegers, Gives<CountLeadingZeros>},
    {"brev", OnIntegers, Gives<Reverse>},
    {"bfind", OnIntegers, Gives<FindHighestBit>},
};

}  // namespace

Family Integers() { return kTable; }

}  // namespace racecheck::footprint
