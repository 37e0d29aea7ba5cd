// What each PTX instruction means to inference. Each file of this folder holds a family, and ends
// with its table. To support an instruction, add a row to one of them, with the function it names.
//
// The first row that applies to an instruction gives its meaning. If none does, a formula such as
// add.f16x2 gives an unknown value, and any other instruction makes a launch that reaches it
// opaque.
#pragma once

#include <optional>
#include <span>

#include "ptx/infer/instructions/execution.h"

namespace racecheck::footprint {

struct Meaning {
  const char* opcodes = nullptr;  // With a space between each two.
  bool (*applies)(const ptx::Instruction&) = nullptr;
  void (*run)(Execution&) = nullptr;
  Role role = Role::kFormula;
  bool hides_shared_stores = false;
};
inline constexpr bool kHidesSharedStores = true;

using Family = std::span<const Meaning>;
Family Integers();
Family Floats();
Family Comparisons();
Family Moves();
Family LoadsAndStores();
Family BulkCopies();
Family Control();
Family Calls();

// For `applies`. A modifier that ptx/syntax does not list can be found in `unknown_modifiers`.
inline bool Always(const ptx::Instruction&) { return true; }
template <Modifier... kAny>
bool With(const ptx::Instruction& text) {
  return text.HasAny(kAny...);
}
inline bool OnPredicates(const ptx::Instruction& text) { return text.type.is_predicate(); }
inline bool OnWords(const ptx::Instruction& text) {
  return text.type.bits >= 8 && text.type.bits <= 64 && text.source_type.bits <= 64;
}
inline bool OnIntegers(const ptx::Instruction& text) {
  return OnWords(text) && text.type.is_integer() && !text.HasAny(Modifier::kSat, Modifier::kRelu);
}
// Types such as e4m3x2 are not decoded, so a conversion may seem to name only one.
inline bool OnTwoTypes(const ptx::Instruction& text) {
  return OnWords(text) && text.type_count == 2 && !text.Has(Modifier::kPack);
}

// For `run`. A formula works out the first operand, or gives null if it cannot.
using Formula = Expr (*)(Execution&);
template <Formula kFormula>
void Gives(Execution& x) {
  x.Give(kFormula(x));
}
inline Expr NotFollowed(Execution&) { return nullptr; }
inline void DoesNothing(Execution&) {}

// What one family takes from another.
std::optional<bool> CompareFloats(const Step& step, Int a, Int b);
Touch AtomicTouchOf(const Step& step);
void WriteShared(Execution& x, Expr address, Cell cell);

}  // namespace racecheck::footprint
