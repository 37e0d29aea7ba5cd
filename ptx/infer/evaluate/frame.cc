#include "ptx/infer/evaluate/frame.h"

#include <bit>

namespace racecheck::footprint {

Expr Frame::Bits(const ptx::Operand& operand, Type type) {
  switch (operand.kind) {
    case OperandKind::kRegister: {
      if (IsPredicate(operand.index)) {
        return algebra_.Select(Condition(operand), algebra_.True(), algebra_.False());
      }
      const Expr value = registers_[operand.index];
      if (value == nullptr || !operand.name.empty() || operand.negated) break;
      return algebra_.Add(value, operand.value);
    }
    case OperandKind::kInteger:
      if (type.is_f32_or_f64()) break;
      return algebra_.Constant(operand.value);
    case OperandKind::kFloat:
      if (!type.is_f32_or_f64() || operand.index == type.bits) {
        return algebra_.Constant(operand.value);
      }
      if (type.bits == 64) break;
      return algebra_.Constant(
          std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(operand.value))));
    case OperandKind::kVariable:
      return algebra_.Add(AddressOfVariable(operand.index), operand.value);
    case OperandKind::kSymbol:
      return algebra_.Add(symbols_.ValueOf(operand.name, *unit()->module), operand.value);
    default:
      break;
  }
  return algebra_.UnknownOf(type.bits, kUnmodelled);
}

Expr Frame::Condition(const ptx::Operand& operand) {
  Expr condition = nullptr;
  if (operand.kind == OperandKind::kInteger) condition = algebra_.Bool(operand.value != 0);
  if (operand.kind == OperandKind::kRegister && IsPredicate(operand.index)) {
    condition = registers_[operand.index];
  }
  if (condition == nullptr) return algebra_.UnknownCondition(kUnmodelled);
  return operand.negated ? algebra_.Not(condition) : condition;
}

Expr Frame::AddressOf(const ptx::Operand& operand) {
  if (operand.kind != OperandKind::kAddress) return algebra_.UnknownOf(64, kUnmodelled);
  const Expr base = Bits(operand.elements[0], {Type::Class::kUnsigned, 64});
  if (Symbols::IsGridBarrier(base)) return algebra_.Add(symbols_.on_chip(), Pow2(31));
  return algebra_.Truncate(algebra_.Add(base, operand.value), 64);
}

Expr Frame::AddressOfVariable(uint32_t index) {
  Expr& address = variables_[index];
  if (address != nullptr) return address;
  const ptx::Variable& variable = program().function.variables[index];
  if (variable.space == Space::kShared) return symbols_.OffsetOfShared(variable);
  return address = symbols_.AddressOf(variable, depth_);
}

Expr Frame::Extended(const ptx::Operand& target, Expr value, Type type) {
  const bool is_wider =
      target.kind == OperandKind::kRegister && TypeAt(target.index).bits > type.bits;
  return is_wider ? algebra_.Wrap(value, type.bits, type.is_signed()) : value;
}

Expr Frame::Choose(uint32_t index, Expr condition, Expr a, Expr b) {
  if (a == nullptr || b == nullptr) return a == nullptr ? b : a;
  return IsPredicate(index) ? algebra_.Choose(condition, a, b) : algebra_.Select(condition, a, b);
}

void Frame::Set(const ptx::Operand& target, Expr value, Expr guard) {
  if (!program().matters[target.index]) return;
  Expr& held = registers_[target.index];
  if (!target.name.empty()) {
    held = nullptr;  // One element of a vector register, which is not followed.
  } else {
    held = guard == algebra_.True() ? value : Choose(target.index, guard, value, held);
  }
}

void Frame::Assign(const ptx::Operand& target, Expr value, Expr guard) {
  const bool fits = target.kind == OperandKind::kRegister && !IsPredicate(target.index);
  return fits ? Set(target, value, guard) : AssignUnknown(target, value->traits, guard);
}

void Frame::AssignCondition(const ptx::Operand& target, Expr condition, Expr guard) {
  const bool fits = target.kind == OperandKind::kRegister && IsPredicate(target.index);
  return fits ? Set(target, condition, guard) : AssignUnknown(target, condition->traits, guard);
}

void Frame::AssignUnknown(const ptx::Operand& target, Traits traits, Expr guard) {
  for (const ptx::Operand& element : target.elements) AssignUnknown(element, traits, guard);
  if (target.kind != OperandKind::kRegister || !program().matters[target.index]) return;
  const Expr value = IsPredicate(target.index)
                         ? algebra_.UnknownCondition(traits)
                         : algebra_.UnknownOf(TypeAt(target.index).bits, traits);
  Set(target, value, guard);
}

}  // namespace racecheck::footprint
