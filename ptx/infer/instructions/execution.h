// One instruction as some threads run it: what its meaning may read and change.
#pragma once

#include <string>

#include "ptx/infer/evaluate/device.h"
#include "ptx/infer/evaluate/frame.h"
#include "ptx/infer/instructions/step.h"

namespace racecheck::footprint {

inline constexpr Type kU32 = {Type::Class::kUnsigned, 32};
inline constexpr Type kS32 = {Type::Class::kSigned, 32};
inline constexpr Type kU64 = {Type::Class::kUnsigned, 64};

struct Execution {
  const Step& step;
  const Threads& threads;
  Frame& frame;
  SymbolicDevice& device;
  Algebra& algebra = device.algebra;

  const ptx::Operand& OperandAt(size_t position);
  // Congruent to the operand's value. Value is equal to it.
  Expr Bits(size_t position) { return Bits(position, step.type); }
  Expr Bits(size_t position, Type type) { return frame.Bits(OperandAt(position), type); }
  Expr Value(size_t position) { return Value(position, step.type); }
  Expr Value(size_t position, Type type);
  Expr Condition(size_t position) { return frame.Condition(OperandAt(position)); }
  Expr Address(size_t position) { return frame.AddressOf(OperandAt(position)); }
  Traits TraitsOfInputs() const;

  // These set the first operand to a formula's result, which is unknown if it is null.
  void Give(Expr value);
  void GiveCondition(Expr condition);
  void Assign(const ptx::Operand& target, Expr value) {
    frame.Assign(target, value, threads.guard);
  }
  void AssignUnknown(const ptx::Operand& target, Traits traits) {
    frame.AssignUnknown(target, traits, threads.guard);
  }
  void WritePrivate(Expr address, Cell cell);

  bool IsRunByAll() const { return threads.Active(algebra) == algebra.True(); }
  void Record(const Touch& touch) { device.touches.Add(threads, touch, algebra.True()); }
  void GiveUp(const std::string& reason) { device.touches.GiveUp(threads, reason); }
};

}  // namespace racecheck::footprint
