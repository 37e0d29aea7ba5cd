// The registers and variables of one call of a function, read and written through operands.
//
// A register holds an expression that is congruent to its bits, and a predicate holds a condition.
// One that no effect depends on is never written.
#pragma once

#include <vector>

#include "ptx/infer/evaluate/symbols.h"
#include "ptx/infer/library.h"

namespace racecheck::footprint {

class Frame {
 public:
  Frame(Algebra& algebra, Symbols& symbols, Library::Code code, int depth)
      : algebra_(algebra),
        symbols_(symbols),
        code_(code),
        depth_(depth),
        registers_(program().function.registers.size()),
        variables_(program().function.variables.size()) {}

  const Program& program() const { return *code_.program; }
  Library::Unit* unit() const { return code_.unit; }
  int depth() const { return depth_; }
  bool IsPredicate(uint32_t index) const { return TypeAt(index).is_predicate(); }
  Type TypeAt(uint32_t index) const { return program().function.registers[index]; }

  // What a register holds, and a variable's address. Each is null until it is set.
  Expr& held(uint32_t index) { return registers_[index]; }
  Expr& variable(uint32_t index) { return variables_[index]; }

  Expr Bits(const ptx::Operand& operand, Type type);
  Expr Condition(const ptx::Operand& operand);
  Expr AddressOf(const ptx::Operand& operand);
  Expr AddressOfVariable(uint32_t index);
  // What a target that may be wider than `type` gets from a value of that type.
  Expr Extended(const ptx::Operand& target, Expr value, Type type);

  // Each takes effect where `guard` holds.
  void Assign(const ptx::Operand& target, Expr value, Expr guard);
  void AssignCondition(const ptx::Operand& target, Expr condition, Expr guard);
  void AssignUnknown(const ptx::Operand& target, Traits traits, Expr guard);

  // Between two values of a register, either of which is null if it was never assigned.
  Expr Choose(uint32_t index, Expr condition, Expr a, Expr b);

 private:
  void Set(const ptx::Operand& target, Expr value, Expr guard);

  Algebra& algebra_;
  Symbols& symbols_;
  const Library::Code code_;
  const int depth_;
  std::vector<Expr> registers_;
  std::vector<Expr> variables_;
};

}  // namespace racecheck::footprint
