// Reading and writing the operands of an instruction.
#include <bit>

#include "ptx/infer/evaluate/evaluator.h"

namespace racecheck::footprint {
namespace {

using OperandKind = ptx::Operand::Kind;

constexpr Int kWarpSize = 32;

// Where variables with no real address are taken to be.
constexpr uint64_t kUnplacedAddress = uint64_t{1} << 58;
constexpr uint64_t kLocalAddressSpace = uint64_t{1} << 59;
// The driver's own memory for grid-wide barriers, whose address it passes in two registers.
constexpr Int kGridBarrierAddress = Int{5} << 58;
constexpr uint32_t kVariableSpacingBits = 36;
constexpr Int kSharedSpacingBytes = 1 << 20;
constexpr Int kMaxSharedVariables = 2000;

}  // namespace

bool Evaluator::IsPredicate(uint32_t index) const {
  return frame_->code.program->function.registers[index] == "pred";
}

const ptx::Operand& Evaluator::OperandAt(const Step& step, size_t position) {
  static const ptx::Operand kMissing = {.kind = OperandKind::kList};
  if (position < step.instruction->operands.size()) return step.instruction->operands[position];
  GiveUp("an operand of its instruction " + std::string(step.instruction->opcode()) +
         " is missing");
  return kMissing;
}

Expr Evaluator::UnknownOf(uint32_t bits, Traits traits) {
  if (bits == 0 || bits > 64) bits = 64;
  return algebra_.Unknown(Range::OfType(bits, /*is_signed=*/bits >= 32), traits);
}

Expr Evaluator::Bits(const ptx::Operand& operand, Type type) {
  switch (operand.kind) {
    case OperandKind::kRegister: {
      if (IsPredicate(operand.index)) {
        return algebra_.Select(Condition(operand), algebra_.True(), algebra_.False());
      }
      const Expr value = frame_->registers[operand.index];
      if (value == nullptr || !operand.name.empty() || operand.negated) break;
      return algebra_.Add(value, operand.value);
    }
    case OperandKind::kInteger:
      if (type.of == Type::Class::kFloat) break;
      return algebra_.Constant(operand.value);
    case OperandKind::kFloat:
      if (type.of != Type::Class::kFloat || operand.index == type.bits) {
        return algebra_.Constant(operand.value);
      }
      if (type.bits == 64) break;
      return algebra_.Constant(
          std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(operand.value))));
    case OperandKind::kVariable:
      return algebra_.Add(AddressOfVariable(operand.index), operand.value);
    case OperandKind::kSymbol:
      return algebra_.Add(Symbol(operand.name), operand.value);
    default:
      break;
  }
  return UnknownOf(type.bits, kUnmodelled);
}

Expr Evaluator::Value(const Step& step, size_t position, Type type) {
  return algebra_.Wrap(Bits(OperandAt(step, position), type), std::clamp(type.bits, 8u, 64u),
                       type.is_signed());
}

Expr Evaluator::Condition(const ptx::Operand& operand) {
  Expr condition = nullptr;
  if (operand.kind == OperandKind::kInteger) condition = algebra_.Bool(operand.value != 0);
  if (operand.kind == OperandKind::kRegister && IsPredicate(operand.index)) {
    condition = frame_->registers[operand.index];
  }
  if (condition == nullptr) return algebra_.UnknownCondition(kUnmodelled);
  return operand.negated ? algebra_.Not(condition) : condition;
}

Expr Evaluator::Lane() {
  const Expr row = algebra_.Add(thread_[1], thread_[2], launch_.block[1]);
  return algebra_.Modulo(algebra_.Add(thread_[0], row, launch_.block[0]), kWarpSize);
}

Expr Evaluator::SpecialRegister(std::string_view name) {
  const size_t dot = name.find('.');
  if (dot != std::string_view::npos && name.size() == dot + 2 && name.back() >= 'x' &&
      name.back() <= 'z') {
    const size_t axis = name.back() - 'x';
    const std::string_view stem = name.substr(0, dot);
    if (stem == "%tid") return thread_[axis];
    if (stem == "%ctaid") return block_[axis];
    if (stem == "%ntid") return algebra_.Constant(launch_.block[axis]);
    if (stem == "%nctaid") return algebra_.Constant(launch_.grid[axis]);
  }
  if (name == "%envreg1") return algebra_.Constant(kGridBarrierAddress >> 32);
  if (name == "%envreg2") return algebra_.False();
  if (name == "%laneid") return Lane();
  if (name == "WARP_SZ") return algebra_.Constant(kWarpSize);
  if (name == "%dynamic_smem_size") return algebra_.Constant(launch_.dynamic_shared_bytes);
  if (name == "%warpid") return algebra_.Unknown({0, 63}, kUnmodelled);
  if (name == "%cluster_ctarank") return algebra_.Unknown({0, 15}, kUnmodelled);
  return UnknownOf(64, kUnmodelled);
}

// The real offset is not known, and nothing in global memory depends on it. Arrays of unstated
// length all begin at one place.
Expr Evaluator::OffsetOfShared(const ptx::Variable& variable) {
  const auto place =
      shared_offsets_.try_emplace(variable.size == 0 ? nullptr : &variable, shared_offsets_.size());
  return algebra_.Constant((1 + place.first->second % kMaxSharedVariables) * kSharedSpacingBytes);
}

Expr Evaluator::Symbol(std::string_view name) {
  const ptx::Variable* variable = frame_->code.unit->module->FindVariable(name);
  if (variable == nullptr) return SpecialRegister(name);
  if (variable->space != ptx::Space::kGlobal && variable->space != ptx::Space::kConst) {
    return OffsetOfShared(*variable);
  }
  Expr& address = globals_[name];
  if (address == nullptr) {
    const std::optional<Allocation> place = memory_.Variable(name);
    address = algebra_.NewPointer(
        {.address =
             place ? place->address : kUnplacedAddress + (globals_.size() << kVariableSpacingBits),
         .size = variable->size,
         .variable = std::string(name)});
  }
  return address;
}

Expr Evaluator::AddressOfVariable(uint32_t index) {
  Expr& address = frame_->variables[index];
  if (address != nullptr) return address;
  const ptx::Variable& variable = frame_->code.program->function.variables[index];
  if (variable.space == ptx::Space::kShared) return OffsetOfShared(variable);
  if (variable.space == ptx::Space::kGlobal || variable.space == ptx::Space::kConst) {
    return address = algebra_.NewPointer({.address = kUnplacedAddress,
                                          .size = variable.size,
                                          .variable = std::string(variable.name)});
  }
  Expr& local = locals_[{frame_->code.program, frame_->depth, index}];
  if (local == nullptr) {
    local = algebra_.NewPointer(
        {.space = Pointer::Space::kLocal,
         .address = kLocalAddressSpace + (locals_.size() << kVariableSpacingBits),
         .size = variable.size});
  }
  return address = local;
}

Expr Evaluator::AddressOf(const ptx::Operand& operand) {
  if (operand.kind != OperandKind::kAddress) return UnknownOf(64, kUnmodelled);
  const Expr base = Bits(operand.elements[0], {Type::Class::kUnsigned, 64});
  const bool is_grid_barrier =
      base->is_constant() && base->value >> 32 == kGridBarrierAddress >> 32;
  return is_grid_barrier ? algebra_.Add(on_chip_, Pow2(31))
                         : algebra_.Truncate(algebra_.Add(base, operand.value), 64);
}

// `value` is of the register's sort: a condition or a number.
void Evaluator::SetRegister(const ptx::Operand& target, Expr value) {
  Expr& held = frame_->registers[target.index];
  if (!target.name.empty()) {
    held = nullptr;  // One element of a vector register, which is not followed.
  } else if (guard_ == algebra_.True() || held == nullptr) {
    held = value;
  } else {
    held = IsPredicate(target.index) ? algebra_.Choose(guard_, value, held)
                                     : algebra_.Select(guard_, value, held);
  }
}

void Evaluator::Assign(const ptx::Operand& target, Expr value) {
  if (target.kind != OperandKind::kRegister || IsPredicate(target.index)) {
    return AssignUnknown(target, value->traits);
  }
  if (frame_->code.program->matters[target.index]) SetRegister(target, value);
}

void Evaluator::AssignCondition(const ptx::Operand& target, Expr condition) {
  if (target.kind != OperandKind::kRegister || !IsPredicate(target.index)) {
    return AssignUnknown(target, condition->traits);
  }
  if (frame_->code.program->matters[target.index]) SetRegister(target, condition);
}

void Evaluator::AssignUnknown(const ptx::Operand& target, Traits traits) {
  for (const ptx::Operand& element : target.elements) AssignUnknown(element, traits);
  const Program& program = *frame_->code.program;
  if (target.kind != OperandKind::kRegister || !program.matters[target.index]) return;
  SetRegister(target,
              IsPredicate(target.index)
                  ? algebra_.UnknownCondition(traits)
                  : UnknownOf(ptx::BitsOf(program.function.registers[target.index]), traits));
}

}  // namespace racecheck::footprint
