// Gives a function's registers their slots.
//
// PTX names a new register for nearly every value, and a warp's would not fit in the host's cache.
// So those that live within one basic block share slots, as their lives allow.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ptx/execute/program.h"
#include "ptx/syntax/module.h"

namespace racecheck::execute {

// The width of a lane in the slot of such a value: 1, 32, 64, or 128 for two slots of 64.
constexpr uint32_t LaneBits(uint32_t bits) { return bits == 1 || bits > 32 ? bits : 32; }

inline Slot UpperHalf(Slot slot) {
  return Slot(static_cast<uint32_t>(slot) + kLanes * sizeof(uint64_t));
}

// Calls visit(index) for each register that an operand names.
template <typename Visit>
void ForEachRegister(const ptx::Operand& operand, const Visit& visit) {
  if (operand.kind == ptx::Operand::Kind::kRegister) visit(operand.index);
  for (const ptx::Operand& element : operand.elements) ForEachRegister(element, visit);
}

// The operand that an instruction writes, or null.
const ptx::Operand* ResultOf(const ptx::Instruction& instruction);

// These two call visit(index) for each register that it reads, its guard too, or that it writes.
template <typename Visit>
void ForEachSource(const ptx::Instruction& instruction, const Visit& visit) {
  if (instruction.guard >= 0) visit(instruction.guard);
  const ptx::Operand* result = ResultOf(instruction);
  for (const ptx::Operand& operand : instruction.operands) {
    if (&operand != result) ForEachRegister(operand, visit);
  }
}
template <typename Visit>
void ForEachResult(const ptx::Instruction& instruction, const Visit& visit) {
  if (const ptx::Operand* result = ResultOf(instruction)) ForEachRegister(*result, visit);
}

template <typename Visit>
void ForEachTarget(const ptx::Instruction& instruction, const Visit& visit) {
  if (instruction.opcode != "bra" && instruction.opcode != "brx") return;
  const ptx::Operand& target = instruction.operands.back();
  if (target.kind == ptx::Operand::Kind::kLabel) visit(target.index);
  for (const ptx::Operand& label : target.elements) visit(label.index);
}

// Whether all that it does is to work its result out from its operands.
bool OnlyComputes(const ptx::Instruction& instruction);

// What an instruction's result may differ by, for one thread of a block and the same registers.
enum class Variation : uint8_t { kLaunch, kBlock, kAny };
Variation VariationOf(const ptx::Instruction& instruction, const ptx::Function& function);

struct Register {
  Slot slot{};
  uint32_t lane_bits = 0;
};

// The registers of all of a program's functions.
class RegisterFile {
 public:
  Register Add(uint32_t bits);
  uint32_t bytes() const { return bytes_; }

 private:
  uint32_t bytes_ = 0;
  uint32_t next_predicate_ = 0;  // They are packed into lines of their own.
};

struct Assignment {
  std::vector<Register> by_index;
  std::vector<uint32_t> reads;  // Also by index: how often the function's text reads it.
  // Also by index: the value of one that is written once, by a move of an integer.
  std::vector<std::optional<int64_t>> constants;
  std::vector<Register> distinct;
  std::vector<Register> undefined;  // Those that some path reads before it writes them.
  // By instruction: it gives the same in every block, and its result keeps a slot to itself.
  std::vector<bool> is_invariant;
};

Assignment AssignRegisters(const ptx::Function& function, RegisterFile& file);

}  // namespace racecheck::execute
