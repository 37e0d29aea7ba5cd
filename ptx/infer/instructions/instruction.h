// What kind of thing each PTX instruction does, and which registers it reads and writes.
#pragma once

#include <cstdint>
#include <vector>

#include "ptx/syntax/module.h"

namespace racecheck::footprint {

enum class Op : uint8_t {
  // Arithmetic, which the evaluator follows.
  kMov,
  kAdd,
  kSub,
  kMul,
  kMad,
  kDiv,
  kRem,
  kNeg,
  kAbs,
  kMin,
  kMax,
  kSqrt,
  kRcp,
  kAnd,
  kOr,
  kXor,
  kNot,
  kCnot,
  kLop3,
  kShl,
  kShr,
  kShf,
  kBfe,
  kBfi,
  kPrmt,
  kPopc,
  kClz,
  kBrev,
  kBfind,
  kSetp,
  kSet,
  kSelp,
  kSlct,
  kCvt,
  kCvta,
  kIsspacep,
  kShfl,
  kVote,
  // These touch no global memory. What they give is unknown.
  kCalculate,
  kIgnore,
  // These matter whatever becomes of their results.
  kLoad,
  kStore,
  kAtomic,
  kCopy,
  kMatrix,
  kDiscard,
  kBarrier,
  kWait,
  kTrigger,
  kCall,
  kBranch,
  kReturn,
  kExit,
  kTrap,
  kUnknown,
};

struct Type {
  enum class Class : uint8_t { kNone, kPredicate, kUnsigned, kSigned, kFloat, kOtherFloat };

  Class of = Class::kNone;  // kFloat is f32 or f64.
  uint32_t bits = 0;

  bool is_signed() const { return of == Class::kSigned; }
  bool is_integer() const { return of == Class::kSigned || of == Class::kUnsigned; }
};

enum class StateSpace : uint8_t { kGeneric, kGlobal, kShared, kLocal, kParameter };

struct Step {
  const ptx::Instruction* instruction = nullptr;
  Op op = Op::kUnknown;
  Type type;                                // The first that it names.
  Type source_type;                         // The last.
  StateSpace space = StateSpace::kGeneric;  // The first. Constant memory counts as global.
  uint32_t lanes = 1;
  bool has_result = false;      // In the first operand.
  bool follows_shared = false;  // What it does in shared memory is followed.

  bool Has(std::string_view modifier) const { return instruction->Has(modifier); }
};

Step Decode(const ptx::Instruction& instruction);

// Whether it may touch global memory, order accesses or change the flow of control.
bool HasEffect(const Step& step);

// Whether it may write to shared memory in a way that is not followed.
bool HidesSharedStores(const Step& step);

bool Prints(const Step& step);

// Appends the registers in an operand.
void AddRegisters(const ptx::Operand& operand, std::vector<uint32_t>& registers);
void AddResults(const Step& step, std::vector<uint32_t>& registers);
// Those that the evaluator reads: not, for one, a value stored to global memory.
void AddInputs(const Step& step, std::vector<uint32_t>& registers);

}  // namespace racecheck::footprint
