// One instruction, with its modifiers decoded once, so that nothing later searches its text.
//
// No list of opcodes is kept here, and a modifier that is not listed is kept by its name. So any
// instruction parses, and only the code that gives it a meaning needs to know of it.
#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace racecheck::ptx {

enum class Space : uint8_t { kRegister, kParam, kLocal, kShared, kGlobal, kConst, kGeneric };

struct Type {
  enum class Class : uint8_t { kNone, kPredicate, kUnsigned, kSigned, kFloat, kBfloat, kTfloat };

  Class of = Class::kNone;  // Untyped bits, such as b32, count as unsigned.
  uint32_t bits = 0;        // Of the whole.
  bool is_pair = false;     // As f16x2 is.

  bool is_predicate() const { return of == Class::kPredicate; }
  bool is_signed() const { return of == Class::kSigned && !is_pair; }
  bool is_integer() const { return (of == Class::kSigned || of == Class::kUnsigned) && !is_pair; }
  bool is_f32_or_f64() const {
    return of == Class::kFloat && !is_pair && (bits == 32 || bits == 64);
  }
};

// These take a name without its dot, such as "shared::cta" or "u32". Any other has Class::kNone.
std::optional<Space> SpaceOf(std::string_view name);
Type TypeOf(std::string_view name);

// clang-format off
enum class Modifier : uint8_t {
  // Arithmetic.
  kHi, kLo, kWide, kSat, kRelu, kAbs, kFtz, kApprox, kFull, kWrap, kLeft, kShiftAmount, kPack, kTo,
  // Rounding.
  kRn, kRna, kRz, kRm, kRp, kRni, kRzi, kRmi, kRpi,
  // Comparisons, beside kLo and kHi.
  kEq, kNe, kLt, kLe, kGt, kGe, kLs, kHs, kEqu, kNeu, kLtu, kLeu, kGtu, kGeu, kNum, kNan,
  // Operators.
  kAnd, kOr, kXor, kAdd, kMin, kMax, kInc, kDec, kExch, kCas,
  // The memory model.
  kRelaxed, kAcquire, kRelease, kAcqRel, kVolatile, kNc, kCv, kCta, kCluster, kGpu, kSys,
  kSharedCluster,
  // Warps and barriers.
  kSync, kAligned, kUni, kIdx, kWarp, kRed, kArrive, kWait,
  // Copies.
  kAsync, kBulk, kReduce, kPrefetch, kCommitGroup, kWaitGroup, kWaitAll, kCpMask, kIgnoreOob,
  kCacheHint, kBulkGroup, kCompleteTx, kMulticast,
  // Tensors.
  kTensor, kTile, k1d, k2d, k3d, k4d, k5d, kCtaGroup1, kCtaGroup2,
  // Matrices.
  kLoad, kStore, kMma, kA, kB, kCol, kB1, kS4, kU4,
  kCount,
};
// clang-format on

// From a modifier such as m16n8k16.
struct MatrixShape {
  uint16_t m = 0;
  uint16_t n = 0;
  uint16_t k = 0;
};

struct Operand {
  enum class Kind : uint8_t {
    kRegister,  // Function::registers[index].
    kInteger,   // `value`.
    kFloat,     // The bits in `value`: of a float if `index` is 32, of a double if it is 64.
    kVariable,  // The address of Function::variables[index], plus `value`.
    kLabel,     // Function::instructions[index], which may be one past the last.
    kSymbol,    // Any other `name`, plus `value`: "%tid.x", "_", a module's variable or function.
    kAddress,   // [elements[0] + value]. Textures and tensor copies have further elements.
    kVector,    // {elements}, or the pair  a|b.
    kList,      // (elements), in a call; also the labels that an indexed branch chooses from.
  };

  Kind kind = Kind::kInteger;
  bool negated = false;  // !p
  uint32_t index = 0;
  int64_t value = 0;
  std::string_view name;  // As written. For a register, any selector after it: "x", "b0".
  std::vector<Operand> elements;
};

struct Instruction {
  std::string_view mnemonic;  // As written: "ld.global.nc.v4.f32".
  std::string_view opcode;    // "ld".
  std::bitset<static_cast<size_t>(Modifier::kCount)> modifiers;
  std::vector<std::string_view> unknown_modifiers;  // Those that no other field stands for.
  Type type;                                        // The first that it names.
  Type source_type;                                 // The last.
  uint32_t type_count = 0;
  Space space = Space::kGeneric;         // The first that it names.
  Space source_space = Space::kGeneric;  // The last.
  uint32_t lanes = 1;                    // 4 for v4.
  MatrixShape shape;

  int32_t guard = -1;  // The register of  @p, or -1.
  bool guard_negated = false;
  std::vector<Operand> operands;
  uint32_t line = 0;      // In the PTX, from the function's first.
  int32_t location = -1;  // In Function::locations, if the PTX has line information.

  void AddModifier(std::string_view name);
  // All of them in order, without their dots, for a reader that must account for each.
  std::vector<std::string_view> ModifierNames() const;

  template <typename... Modifiers>
  bool HasAny(Modifiers... any) const {
    return (Has(any) || ...);
  }
  bool Has(Modifier modifier) const { return modifiers[static_cast<size_t>(modifier)]; }
};

}  // namespace racecheck::ptx
