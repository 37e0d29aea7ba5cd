// Moves between registers, widths, spaces and the threads of a warp.
#include <algorithm>

#include "ptx/infer/instructions/families.h"

namespace racecheck::footprint {
namespace {

Expr Copy(Execution& x) { return x.Bits(1); }

bool HasVector(const ptx::Instruction& text) {
  return std::ranges::count(text.operands, OperandKind::kVector, &ptx::Operand::kind) != 0;
}

void PackOrUnpack(Execution& x) {
  Algebra& m = x.algebra;
  const ptx::Operand& target = x.OperandAt(0);
  const ptx::Operand& source = x.OperandAt(1);
  const bool packs = source.kind == OperandKind::kVector;
  const std::vector<ptx::Operand>& parts = packs ? source.elements : target.elements;
  const uint32_t bits = parts.empty() ? 0 : x.step.type.bits / parts.size();
  if (x.step.lanes != 1 || x.step.type.bits > 64 || bits < 8 || source.kind == target.kind) {
    x.Give(nullptr);
  } else if (packs) {
    Expr whole = m.False();
    for (size_t i = 0; i < parts.size(); ++i) {
      const Expr part = x.frame.Bits(parts[i], {Type::Class::kUnsigned, bits});
      whole = m.Add(whole, m.Wrap(part, bits, /*is_signed=*/false), Pow2(i * bits));
    }
    x.Give(whole);
  } else {
    const Expr whole = x.Bits(1);
    for (size_t i = 0; i < parts.size(); ++i) x.Assign(parts[i], m.Divide(whole, Pow2(i * bits)));
  }
}

bool BetweenIntegers(const ptx::Instruction& text) {
  return OnTwoTypes(text) && text.type.is_integer() && text.source_type.is_integer();
}

Expr Resize(Execution& x) {
  Algebra& m = x.algebra;
  const Type to = x.step.type;
  const Type from = x.step.source_type;
  if (x.step.Has(Modifier::kSat)) {
    const Range range = Range::OfType(to.bits, to.is_signed());
    const Expr capped = m.Minimum(x.Value(1, from), m.Constant(range.hi));
    return m.Maximum(capped, m.Constant(range.lo));
  }
  const Expr value = to.bits > from.bits ? x.Value(1, from) : x.Bits(1, from);
  return x.frame.Extended(x.OperandAt(0), value, to);
}

Expr ConvertAddress(Execution& x) {
  if (x.step.space != Space::kShared) return x.Bits(1);
  return x.algebra.Add(x.Bits(1), x.device.symbols.on_chip(), x.step.Has(Modifier::kTo) ? -1 : 1);
}

Expr AddressInAnotherBlock(Execution& x) {
  if (x.step.space == Space::kShared || !OnWords(x.step)) return nullptr;
  return x.algebra.Add(x.device.symbols.on_chip(), x.algebra.UnknownOf(32, kUnmodelled));
}

// A value that depends on nothing but the thread's place is that of the thread it is taken from.
// Loops are left out, as the two threads may be in different iterations.
Expr Shuffled(Execution& x) {
  Algebra& m = x.algebra;
  Symbols& symbols = x.device.symbols;
  const Expr value = x.Bits(1);
  if (value->Has(kUnknown) || x.device.launch.block[0] % 32 != 0) return nullptr;
  for (const Expr node : NodesOf({value})) {
    if (node->kind == Kind::kVariable && node->id > symbols.newest_coordinate()) return nullptr;
  }
  const Expr source = x.Value(2, kU32);
  if (!x.step.Has(Modifier::kIdx) || x.Value(3, kU32) != m.Constant(31) || source->Has(kUnknown) ||
      !x.IsRunByAll()) {
    return nullptr;
  }
  const Expr thread = symbols.thread()[0];
  return m.Replaced(value,
                    {{thread, m.Add(m.Subtract(thread, symbols.Lane()), m.Modulo(source, 32))}});
}

// Of a pair of results, only the first is followed.
void Shuffle(Execution& x) {
  const Expr value = Shuffled(x);
  x.Give(value);
  const std::vector<ptx::Operand>& pair = x.OperandAt(0).elements;
  if (value != nullptr && !pair.empty()) x.Assign(pair[0], value);
}

constexpr Meaning kTable[] = {
    {"mov", HasVector, PackOrUnpack},
    {"mov", OnWords, Gives<Copy>},
    {"cvt", BetweenIntegers, Gives<Resize>},
    {"cvta", OnWords, Gives<ConvertAddress>},
    {"mapa", Always, Gives<AddressInAnotherBlock>, Role::kFormula, kHidesSharedStores},
    {"shfl", OnWords, Shuffle},
};

}  // namespace

Family Moves() { return kTable; }

}  // namespace racecheck::footprint
