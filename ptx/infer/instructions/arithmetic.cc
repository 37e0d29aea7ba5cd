// The instructions that only compute.
#include "ptx/infer/evaluate/evaluator.h"
#include "ptx/infer/instructions/floats.h"

namespace racecheck::footprint {
namespace {

using OperandKind = ptx::Operand::Kind;

constexpr Type kU32 = {Type::Class::kUnsigned, 32};
constexpr Type kS32 = {Type::Class::kSigned, 32};

Type Unsigned(Type type) { return {Type::Class::kUnsigned, type.bits}; }

}  // namespace

Traits Evaluator::TraitsOfInputs(const Step& step) {
  std::vector<uint32_t> inputs;
  AddInputs(step, inputs);
  Traits traits = 0;
  for (const uint32_t index : inputs) {
    if (const Expr value = frame_->registers[index]) traits |= value->traits;
  }
  return traits;
}

void Evaluator::Calculate(const Step& step) {
  if (!step.has_result) return;
  const ptx::Operand& target = OperandAt(step, 0);
  if (step.op == Op::kMov && Move(step)) return;
  const bool gives_condition =
      step.op == Op::kSetp || step.op == Op::kIsspacep || step.type.of == Type::Class::kPredicate;
  Expr result = nullptr;
  if (gives_condition) {
    result = step.op == Op::kSetp ? Comparison(step) : Logic(step);
  } else if (step.type.bits != 0 && step.type.bits <= 64 && step.source_type.bits <= 64) {
    result = Integer(step);
  }
  if (result == nullptr) return AssignUnknown(target, TraitsOfInputs(step));
  if (target.kind != OperandKind::kVector) {
    return gives_condition ? AssignCondition(target, result) : Assign(target, result);
  }
  // Of a pair, only the first is followed.
  AssignUnknown(target, TraitsOfInputs(step));
  if (step.op == Op::kSetp && step.source_type.of != Type::Class::kOtherFloat) {
    AssignCondition(target.elements[0], result);
    if (step.instruction->operands.size() == 3)
      AssignCondition(target.elements.back(), algebra_.Not(result));
  }
  if (step.op == Op::kShfl) Assign(target.elements[0], result);
}

// Packs or unpacks a vector. False for any other move.
bool Evaluator::Move(const Step& step) {
  const ptx::Operand& target = OperandAt(step, 0);
  const ptx::Operand& source = OperandAt(step, 1);
  const bool packs = source.kind == OperandKind::kVector;
  if (!packs && target.kind != OperandKind::kVector) return false;
  const std::vector<ptx::Operand>& parts = packs ? source.elements : target.elements;
  const uint32_t bits = step.type.bits / parts.size();
  if (step.lanes != 1 || step.type.bits > 64 || bits < 8 || source.kind == target.kind) {
    AssignUnknown(target, TraitsOfInputs(step));
  } else if (packs) {
    Expr whole = algebra_.False();
    for (size_t i = 0; i < parts.size(); ++i) {
      const Expr part = Bits(parts[i], {Type::Class::kUnsigned, bits});
      whole = algebra_.Add(whole, algebra_.Wrap(part, bits, /*is_signed=*/false), Pow2(i * bits));
    }
    Assign(target, whole);
  } else {
    const Expr whole = Bits(source, step.type);
    for (size_t i = 0; i < parts.size(); ++i)
      Assign(parts[i], algebra_.Divide(whole, Pow2(i * bits)));
  }
  return true;
}

Expr Evaluator::Integer(const Step& step) {
  Algebra& m = algebra_;
  const Type type = step.type;
  switch (step.op) {  // These take any type.
    case Op::kMov:
      return Bits(step, 1);
    case Op::kSelp:
      return m.Select(Condition(OperandAt(step, 3)), Bits(step, 1), Bits(step, 2));
    case Op::kSlct:
      if (!step.source_type.is_signed()) return nullptr;
      return m.Select(m.NotNegative(Value(step, 3, kS32)), Bits(step, 1), Bits(step, 2));
    case Op::kCvt:
      return Conversion(step);
    case Op::kCvta:
      if (step.instruction->opcode() == "mapa") {
        return step.space == StateSpace::kShared ? nullptr
                                                 : m.Add(on_chip_, UnknownOf(32, kUnmodelled));
      }
      if (step.space != StateSpace::kShared) return Bits(step, 1);
      return m.Add(Bits(step, 1), on_chip_, step.Has("to") ? -1 : 1);
    case Op::kShfl:
      return Shuffle(step);
    default:
      break;
  }
  if (!type.is_integer()) return Float(step);
  if (step.Has("sat") || step.Has("relu")) return nullptr;
  const auto bitwise = [&](Kind kind) {
    return m.Bitwise(kind, Bits(step, 1), Bits(step, 2), type.bits);
  };
  switch (step.op) {
    case Op::kAdd:
      return m.Add(Bits(step, 1), Bits(step, 2));
    case Op::kSub:
      return m.Subtract(Bits(step, 1), Bits(step, 2));
    case Op::kMul:
      return Product(step);
    case Op::kMad: {
      const Expr product = Product(step);
      const Type wide = {type.of, step.Has("wide") ? 2 * type.bits : type.bits};
      return product == nullptr ? nullptr : m.Add(product, Bits(OperandAt(step, 3), wide));
    }
    case Op::kDiv:
    case Op::kRem:
      return Division(step);
    case Op::kNeg:
      return m.Scale(Bits(step, 1), -1);
    case Op::kAbs: {
      const Expr x = Value(step, 1, type);
      return m.Maximum(x, m.Scale(x, -1));
    }
    case Op::kMin:
      return m.Minimum(Value(step, 1, type), Value(step, 2, type));
    case Op::kMax:
      return m.Maximum(Value(step, 1, type), Value(step, 2, type));
    case Op::kAnd:
      return bitwise(Kind::kAnd);
    case Op::kOr:
      return bitwise(Kind::kOr);
    case Op::kXor:
      return bitwise(Kind::kXor);
    case Op::kNot:
      return m.Subtract(m.Constant(-1), Bits(step, 1));
    case Op::kCnot:
      return m.Select(m.Zero(Value(step, 1, type)), m.True(), m.False());
    case Op::kShl:
    case Op::kShr:
    case Op::kShf:
      return Shift(step);
    case Op::kBfe:
    case Op::kBfi:
      return BitField(step);
    case Op::kPrmt:
    case Op::kLop3:
      return Permutation(step);
    case Op::kPopc:
      return m.Apply(Function::kCountOnes, Value(step, 1, Unsigned(type)));
    case Op::kClz:
      return m.Subtract(m.Constant(type.bits),
                        m.Apply(Function::kBitLength, Value(step, 1, Unsigned(type))));
    case Op::kBrev:
      return m.Apply(type.bits == 32 ? Function::kReverse32 : Function::kReverse64,
                     Value(step, 1, Unsigned(type)));
    case Op::kBfind: {
      if (type.is_signed()) return nullptr;
      const Expr length = m.Apply(Function::kBitLength, Value(step, 1, type));
      if (!step.Has("shiftamt")) return m.Add(length, -1);
      return m.Select(m.Zero(length), m.Constant(-1), m.Subtract(m.Constant(type.bits), length));
    }
    case Op::kSet: {
      const Expr holds = Comparison(step);
      return holds == nullptr ? nullptr : m.Select(holds, m.Constant(-1), m.False());
    }
    default:
      return nullptr;
  }
}

Expr Evaluator::Product(const Step& step) {
  Type type = step.type;
  if (step.instruction->opcode().ends_with("24")) {
    if (step.Has("hi")) return nullptr;
    type.bits = 24;
  } else if (step.Has("lo")) {
    Expr a = Bits(step, 1);
    Expr b = Bits(step, 2);
    // A constant may be held in any of its congruent forms, and the smallest keeps ranges tight.
    if (!a->Has(kAddress)) a = algebra_.Truncate(a, type.bits);
    if (!b->Has(kAddress)) b = algebra_.Truncate(b, type.bits);
    if (!a->is_constant() && !b->is_constant()) {
      a = algebra_.Wrap(a, type.bits, /*is_signed=*/true);
      b = algebra_.Wrap(b, type.bits, /*is_signed=*/true);
    }
    return algebra_.Truncate(algebra_.Multiply(a, b), type.bits);
  }
  const Expr a = Value(step, 1, type);
  const Expr b = Value(step, 2, type);
  if (step.Has("hi") && type.bits == 64 && a->is_constant() && b->is_constant()) {
    // The whole product may not fit, so it is taken in halves.
    const Int low = a->value * FloorMod(b->value, Pow2(32));
    return algebra_.Constant((a->value * (b->value >> 32) + (low >> 32)) >> 32);
  }
  const Expr product = algebra_.Multiply(a, b);
  return step.Has("hi") ? algebra_.Divide(product, Pow2(type.bits)) : product;
}

// Rounds toward zero, as C does.
Expr Evaluator::Division(const Step& step) {
  Algebra& m = algebra_;
  const Expr a = m.Concrete(Value(step, 1, step.type));
  const Expr b = m.Concrete(Value(step, 2, step.type));
  if (b == m.False()) return nullptr;
  const Expr b_is_positive = m.NotNegative(b);
  const Expr divisor = m.Select(b_is_positive, b, m.Scale(b, -1));
  const auto of_magnitude = [&](Expr x) {
    if (step.op == Op::kDiv) return m.Quotient(x, divisor);
    if (divisor->is_constant()) return m.Modulo(x, divisor->value);
    return m.Subtract(x, m.Multiply(m.Quotient(x, divisor), divisor));
  };
  const Expr a_is_positive = m.NotNegative(a);
  Expr result = a_is_positive == m.False() ? nullptr : of_magnitude(a);
  if (a_is_positive != m.True()) {
    const Expr mirrored = m.Scale(of_magnitude(m.Scale(a, -1)), -1);
    result = result == nullptr ? mirrored : m.Select(a_is_positive, result, mirrored);
  }
  return step.op == Op::kRem ? result : m.Select(b_is_positive, result, m.Scale(result, -1));
}

Expr Evaluator::Shift(const Step& step) {
  Algebra& m = algebra_;
  const bool funnels = step.op == Op::kShf;
  Expr amount = Value(step, funnels ? 3 : 2, kU32);
  amount = funnels && step.Has("wrap") ? m.Modulo(amount, 32)
                                       : m.Minimum(amount, m.Constant(step.type.bits));
  const Expr factor = m.Apply(Function::kPowerOfTwo, amount);
  if (step.op == Op::kShr) return m.Quotient(Value(step, 1, step.type), factor);
  if (step.op == Op::kShl) {
    const Expr x = Bits(step, 1);
    return m.Truncate(m.Multiply(x->Has(kAddress) ? x : m.Truncate(x, step.type.bits), factor),
                      step.type.bits);
  }
  const Expr both = m.Add(Value(step, 1, kU32), Value(step, 2, kU32), Pow2(32));
  return step.Has("l") ? m.Divide(m.Multiply(both, factor), Pow2(32)) : m.Quotient(both, factor);
}

Expr Evaluator::BitField(const Step& step) {
  Algebra& m = algebra_;
  const bool inserts = step.op == Op::kBfi;
  const Expr position = m.Modulo(Value(step, 2 + inserts, kU32), 256);
  const Expr length = m.Modulo(Value(step, 3 + inserts, kU32), 256);
  if (!length->is_constant() || length->value == 0 ||
      position->range.hi + length->value > step.type.bits) {
    return nullptr;
  }
  const Expr unit = m.Apply(Function::kPowerOfTwo, position);
  const Expr host = Value(step, 1 + inserts, Unsigned(step.type));
  const Expr field = m.Modulo(m.Quotient(host, unit), Pow2(length->value));
  if (!inserts) return m.Wrap(field, length->value, step.type.is_signed());
  const Expr change = m.Subtract(m.Modulo(Bits(step, 1), Pow2(length->value)), field);
  return m.Add(host, m.Multiply(change, unit));
}

// prmt and lop3, whose last operand is a table.
Expr Evaluator::Permutation(const Step& step) {
  Algebra& m = algebra_;
  const Expr table = Value(step, step.op == Op::kPrmt ? 3 : 4, kU32);
  if (!table->is_constant() || step.instruction->modifiers().size() != 1) return nullptr;
  if ((TraitsOfInputs(step) & kAlwaysUnknown) != 0) return nullptr;
  Expr result = m.False();
  if (step.op == Op::kLop3) {
    for (int row = 0; row < 8; ++row) {
      if ((table->value >> row & 1) == 0) continue;
      Expr matching = m.Constant(-1);
      for (int i = 0; i < 3; ++i) {
        const Expr x = Bits(step, 3 - i);
        matching = m.Bitwise(Kind::kAnd, matching,
                             (row >> i & 1) != 0 ? x : m.Subtract(m.Constant(-1), x), 32);
      }
      result = m.Add(result, matching);  // No bit matches two rows.
    }
    return result;
  }
  for (int i = 0; i < 4; ++i) {
    const int choice = table->value >> 4 * i & 15;
    Expr byte = m.Modulo(m.Divide(Bits(step, 1 + (choice >> 2 & 1)), Pow2(8 * (choice & 3))), 256);
    if (choice >= 8) byte = m.Scale(m.Divide(byte, 128), 255);
    result = m.Add(result, byte, Pow2(8 * i));
  }
  return result;
}

Expr Evaluator::Float(const Step& step) {
  if ((TraitsOfInputs(step) & kUnknown) != 0) return nullptr;
  std::vector<Int> operands;
  for (size_t i = 1; i < step.instruction->operands.size(); ++i) {
    const Expr operand = algebra_.Concrete(Value(step, i, step.source_type));
    if (!operand->is_constant()) return nullptr;
    operands.push_back(operand->value);
  }
  const std::optional<Int> result = FoldFloats(step, operands);
  return result ? algebra_.Constant(*result) : nullptr;
}

Expr Evaluator::Conversion(const Step& step) {
  const Type to = step.type;
  const Type from = step.source_type;
  const std::vector<std::string_view> modifiers = step.instruction->modifiers();
  // Types such as e4m3x2 are not decoded, so there may seem to be only one.
  if (std::ranges::count_if(modifiers, ptx::BitsOf) != 2 || step.Has("pack")) return nullptr;
  if (!to.is_integer() || !from.is_integer()) return Float(step);
  if (step.Has("sat")) {
    const Range range = Range::OfType(to.bits, to.is_signed());
    const Expr capped = algebra_.Minimum(Value(step, 1, from), algebra_.Constant(range.hi));
    return algebra_.Maximum(capped, algebra_.Constant(range.lo));
  }
  const Expr value = to.bits > from.bits ? Value(step, 1, from) : Bits(OperandAt(step, 1), from);
  const ptx::Operand& target = OperandAt(step, 0);
  const bool extends =
      target.kind == OperandKind::kRegister &&
      ptx::BitsOf(frame_->code.program->function.registers[target.index]) > to.bits;
  return extends ? algebra_.Wrap(value, to.bits, to.is_signed()) : value;
}

Expr Evaluator::Logic(const Step& step) {
  const auto input = [&](size_t position) { return Condition(OperandAt(step, position)); };
  switch (step.op) {
    case Op::kMov:
      return input(1);
    case Op::kNot:
      return algebra_.Not(input(1));
    case Op::kAnd:
      return algebra_.And(input(1), input(2));
    case Op::kOr:
      return algebra_.Or(input(1), input(2));
    case Op::kXor: {
      const Expr second = input(2);
      return algebra_.Choose(input(1), algebra_.Not(second), second);
    }
    case Op::kVote: {
      const Expr vote = input(1);
      return vote->is_constant() && !step.Has("uni") && Active() == algebra_.True() ? vote
                                                                                    : nullptr;
    }
    case Op::kIsspacep: {
      const Expr base = BaseOf(Bits(OperandAt(step, 1), {}));
      if (base == nullptr || step.Has("const")) return nullptr;
      const Pointer& pointer = algebra_.pointer(base->value);
      if (pointer.space == Pointer::Space::kLocal)
        return algebra_.Bool(step.space == StateSpace::kLocal);
      const bool is_argument = pointer.space == Pointer::Space::kGlobal && pointer.argument;
      return is_argument ? algebra_.Bool(step.space == StateSpace::kGlobal) : nullptr;
    }
    default:
      return nullptr;
  }
}

Expr Evaluator::Comparison(const Step& step) {
  Algebra& m = algebra_;
  Type type = step.source_type;
  Expr holds = nullptr;
  if (!type.is_integer()) {
    const Expr a = m.Concrete(Bits(OperandAt(step, 1), type));
    const Expr b = m.Concrete(Bits(OperandAt(step, 2), type));
    const auto outcome = a->is_constant() && b->is_constant()
                             ? CompareFloats(step, a->value, b->value)
                             : std::nullopt;
    holds = outcome ? m.Bool(*outcome) : m.UnknownCondition(a->traits | b->traits);
  } else if (step.Has("eq") || step.Has("ne")) {
    const Expr a = Bits(OperandAt(step, 1), type);
    const Expr b = Bits(OperandAt(step, 2), type);
    holds = m.Zero(m.Wrap(m.Subtract(a, b), std::min(type.bits, 64u), /*is_signed=*/true));
    if (step.Has("ne")) holds = m.Not(holds);
  } else {
    const Expr a = Value(step, 1, type);
    const Expr b = Value(step, 2, type);
    if (step.Has("le") || step.Has("ls")) holds = m.AtMost(a, b);
    if (step.Has("ge") || step.Has("hs")) holds = m.AtMost(b, a);
    if (step.Has("lt") || step.Has("lo")) holds = m.Not(m.AtMost(b, a));
    if (step.Has("gt") || step.Has("hi")) holds = m.Not(m.AtMost(a, b));
  }
  if (holds == nullptr || step.instruction->operands.size() < 4) return holds;
  const Expr other = Condition(OperandAt(step, 3));
  if (step.Has("xor")) return m.Choose(holds, m.Not(other), other);
  return step.Has("or") ? m.Or(holds, other) : m.And(holds, other);
}

// A value that depends on nothing but the thread's place is that of the thread it is taken from.
// Loops are left out, as the two threads may be in different iterations.
Expr Evaluator::Shuffle(const Step& step) {
  Algebra& m = algebra_;
  const Expr value = Bits(step, 1);
  if (value->Has(kUnknown) || launch_.block[0] % 32 != 0) return nullptr;
  for (const Expr node : NodesOf({value})) {
    if (node->kind == Kind::kVariable &&
        std::ranges::count(thread_, node) + std::ranges::count(block_, node) == 0) {
      return nullptr;
    }
  }
  const Expr source = Value(step, 2, kU32);
  if (!step.Has("idx") || Value(step, 3, kU32) != m.Constant(31) || source->Has(kUnknown) ||
      Active() != m.True()) {
    return nullptr;
  }
  const Expr thread = m.Add(m.Subtract(thread_[0], Lane()), m.Modulo(source, 32));
  return m.Replaced(value, {{thread_[0], thread}});
}

}  // namespace racecheck::footprint
