// PTX functions with their names looked up once, so that a step of a thread handles no text.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "ptx/infer/footprint.h"
#include "ptx/syntax/module.h"

namespace racecheck::reference {

// Ends a run. It never leaves RunEveryThread.
struct Stop {
  absl::Status status;
};

// Each space is a window of one 64-bit address space. A thread's stack holds its local variables
// and the parameters of its calls.
inline constexpr uint64_t kWindowBytes = uint64_t{1} << 32;
inline constexpr uint64_t kSharedWindow = uint64_t{0x7F} << 56;
inline constexpr uint64_t kStackWindow = kSharedWindow + kWindowBytes;
inline constexpr uint64_t kArgumentWindow = kStackWindow + kWindowBytes;
inline constexpr uint64_t kUnplacedWindow = kArgumentWindow + kWindowBytes;
inline constexpr uint64_t kDynamicSharedOffset = 256 << 10;

// clang-format off
enum class Op : uint8_t {
  // Computed from their sources alone, by Compute.
  kAdd, kSub, kMul, kMad, kDiv, kRem, kMin, kMax, kAbs, kNeg, kAnd, kOr, kXor, kNot, kCnot, kShl,
  kShr, kShf, kLop3, kPrmt, kBfe, kBfi, kBfind, kBrev, kPopc, kClz, kSzext, kBmsk, kDp4a, kSelp,
  kRcp, kSqrt, kCvt, kCvta, kIsspacep, kMul24, kMad24,
  // Others on registers.
  kMov, kSetp, kSet, kCarry, kData, kTrue, kNothing,
  // On memory.
  kLoad, kStore, kAtomic, kCopy, kBulkCopy, kTensorCopy, kMatrix,
  // On control.
  kBranch, kIndexedBranch, kCall, kReturn, kExit, kTrap, kGridWait, kBarrier, kWarp, kUnknown,
};

// The modifiers that steps often ask for.
enum Flag : uint8_t {
  kHi, kWide, kSat, kShared, kTo, kLeft, kClamp, kShiftAmount, kNearest, kDown, kUp, kToZero,
  kWithAnd, kWithOr, kWithXor,
};
// clang-format on

struct Type {
  char kind = 'b';  // As in PTX, and 'h' for the floats that are not computed.
  uint32_t bits = 0;
};

struct Source {
  enum class Kind : uint8_t { kConstant, kRegister, kNegatedPredicate, kFrame, kThread, kBlock };
  Kind kind = Kind::kConstant;
  uint32_t index = 0;  // The register, or which of Thread::ids or Block::ids.
  uint64_t value = 0;  // Is added.
};

// These read the mnemonic's text, so that ptx/syntax's decoding of it is tested too.
std::vector<std::string_view> ModifiersOf(const ptx::Instruction& text);
bool Names(const ptx::Instruction& text, std::string_view modifier);

struct Routine;

struct Step {
  bool Has(Flag flag) const { return (flags >> flag & 1) != 0; }

  const ptx::Instruction* text = nullptr;
  Op op = Op::kUnknown;
  Type type;
  Type source_type;  // The last type named.
  uint32_t flags = 0;
  uint8_t outcomes =
      0;  // A comparison holds for these of: 1 less, 2 equal, 4 greater, 8 unordered.
  // Vectors and addresses are flattened. A result that is thrown away goes to a spare register.
  std::vector<uint32_t> results;
  std::vector<Source> sources;
  const Routine* callee = nullptr;
};

struct Routine {
  ptx::Function function;
  std::vector<Step> steps;
  std::vector<Source> addresses;  // Of each variable.
  uint64_t frame_bytes = 0;
};

class Program {
 public:
  Program(std::span<const ptx::Module> modules, const footprint::Launch& launch,
          const footprint::Memory& memory);

  const Routine& kernel() const { return routines_.front(); }
  const std::string& arguments() const { return arguments_; }

 private:
  const Routine* Load(std::string_view name);
  Step Decode(const Routine& routine, const ptx::Instruction& instruction);
  void Flatten(const Routine& routine, const ptx::Operand& operand, Step& step);
  Source Symbol(std::string_view name);
  uint64_t AddressOf(const ptx::Variable& variable);

  std::span<const ptx::Module> modules_;
  const footprint::Launch& launch_;
  const footprint::Memory& memory_;
  std::deque<Routine> routines_;
  std::map<const ptx::Variable*, uint64_t> placed_;
  std::string arguments_;
  uint64_t shared_bytes_ = 0;
  uint64_t unplaced_bytes_ = 0;
};

}  // namespace racecheck::reference
