// An instruction with its meaning looked up, and which registers it reads and writes.
#pragma once

#include <cstdint>
#include <vector>

#include "ptx/syntax/instruction.h"

namespace racecheck::footprint {

using ptx::Modifier;
using ptx::Space;
using ptx::Type;
using OperandKind = ptx::Operand::Kind;

// What slicing and the flow of control need to know of an instruction.
enum class Role : uint8_t {
  // These touch no global memory, and matter only if their results do.
  kFormula,       // Its result follows from its inputs.
  kUnknownValue,  // Its inputs are not looked at.
  kIgnored,
  // These matter whatever becomes of their results.
  kLoad,
  kStore,
  kAtomic,
  kCopy,
  kMatrix,
  kBarrier,
  kOtherEffect,
  kCall,
  // These end a block.
  kBranch,
  kReturn,
  kExit,
  kTrap,
  kUnknown,
};

struct Execution;

// In its `space`, constant memory counts as global.
struct Step : ptx::Instruction {
  Role role = Role::kUnknown;
  void (*run)(Execution&) = nullptr;
  bool has_result = false;           // In the first operand.
  bool hides_shared_stores = false;  // It may write to shared memory in a way that is not followed.
  bool follows_shared = false;       // What it does in shared memory is followed.
};

Step StepOf(ptx::Instruction instruction);

// Whether it may touch global memory, order accesses or change the flow of control.
bool HasEffect(const Step& step);

bool Prints(const Step& step);

// Appends the registers in an operand.
void AddRegisters(const ptx::Operand& operand, std::vector<uint32_t>& registers);
void AddResults(const Step& step, std::vector<uint32_t>& registers);
// Those that evaluation reads: not, for one, a value stored to global memory.
void AddInputs(const Step& step, std::vector<uint32_t>& registers);

}  // namespace racecheck::footprint
