#include "ptx/infer/instructions/execution.h"

#include <algorithm>
#include <vector>

namespace racecheck::footprint {

const ptx::Operand& Execution::OperandAt(size_t position) {
  static const ptx::Operand kMissing = {.kind = OperandKind::kList};
  if (position < step.operands.size()) return step.operands[position];
  GiveUp("an operand of its instruction " + std::string(step.opcode) + " is missing");
  return kMissing;
}

Expr Execution::Value(size_t position, Type type) {
  return algebra.Wrap(Bits(position, type), std::clamp(type.bits, 8u, 64u), type.is_signed());
}

Traits Execution::TraitsOfInputs() const {
  std::vector<uint32_t> inputs;
  AddInputs(step, inputs);
  Traits traits = 0;
  for (const uint32_t index : inputs) {
    if (const Expr value = frame.held(index)) traits |= value->traits;
  }
  return traits;
}

void Execution::Give(Expr value) {
  const ptx::Operand& target = OperandAt(0);
  if (value != nullptr && target.kind != OperandKind::kVector) return Assign(target, value);
  AssignUnknown(target, TraitsOfInputs());
}

void Execution::GiveCondition(Expr condition) {
  const ptx::Operand& target = OperandAt(0);
  if (condition == nullptr || target.kind == OperandKind::kVector) return Give(nullptr);
  frame.AssignCondition(target, condition, threads.guard);
}

void Execution::WritePrivate(Expr address, Cell cell) {
  if (!device.private_memory.Write(threads.state.cells, address, cell, threads.guard)) {
    GiveUp("it writes to an argument");
  }
}

}  // namespace racecheck::footprint
