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
};

Assignment AssignRegisters(const ptx::Function& function, RegisterFile& file);

}  // namespace racecheck::execute
