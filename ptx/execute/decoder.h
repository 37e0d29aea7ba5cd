// Turns instructions into ops, one at a time. Each family in instructions/ uses it like this:
//
//   const bool wraps = d.Take("wrap");       takes each modifier that it knows
//   d.Map<Function>();                       emits ops, here for `d = Function(a, b)`
//
// An instruction with a modifier that nothing has taken is refused, and so is never guessed at.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ptx/execute/lanes.h"
#include "ptx/execute/layout.h"
#include "ptx/execute/program.h"
#include "ptx/execute/races/purposes.h"

namespace racecheck::execute {

// Thrown for an instruction that is not interpreted.
struct Refusal {
  std::string reason;
};

// Where a symbol is, or what an address operand names: each lane's `base`, plus `offset`.
struct Pointer {
  ptx::Space space = ptx::Space::kGeneric;
  Slot base{};
  int64_t offset = 0;
};

// The bits of a type such as "f16x2", or 0 if the name is no type's.
uint32_t BitsOfType(std::string_view type);

class Decoder {
 public:
  Decoder(const Code& code, const PlaceVariable& place, Simd simd, Layout& layout, Program& program)
      : code(code), layout(layout), program(program), place_(place), simd_(simd) {}

  void Begin(const Routine& routine, const ptx::Instruction& instruction);
  void End();

  Simd simd() const { return simd_; }
  const Routine& routine() const { return *routine_; }
  const ptx::Instruction& instruction() const { return *instruction_; }
  // Of the instruction, in its routine.
  uint32_t index() const { return instruction_ - routine_->function.instructions.data(); }

  // Modifiers are named without their dots. Those that return one return "" if there is none.
  bool Take(std::string_view modifier) { return !TakeOneOf({modifier}).empty(); }
  std::string_view TakeOneOf(std::initializer_list<std::string_view> modifiers);
  std::string_view TakeStartingWith(std::string_view prefix);
  // The first that is left. It refuses if there is none.
  std::string_view TakeType();
  // kGeneric if none is left. Shared memory is the block's or the cluster's alike.
  ptx::Space TakeSpace();
  // Each returns whether there was such a modifier.
  bool TakeOrder(AccessKind& kind);
  bool TakeScope(AccessKind& kind);

  [[noreturn]] void Refuse() const;
  void Require(bool holds) const {
    if (!holds) Refuse();
  }

  size_t operand_count() const { return instruction_->operands.size(); }
  const ptx::Operand& operand(size_t index) const;
  // The `count` elements of a vector. Any other operand is a vector of one.
  std::vector<const ptx::Operand*> Elements(size_t index, size_t count) const;
  int64_t Immediate(size_t index) const;
  // The same, if it is one or a register that only ever holds one.
  std::optional<int64_t> ConstantIn(size_t index) const;

  // The slot of a source or a result of that many bits. A register of another width is converted.
  Slot In(const ptx::Operand& source, uint32_t bits);
  Slot In(size_t index, uint32_t bits) { return In(operand(index), bits); }
  Slot Out(const ptx::Operand& result, uint32_t bits, bool is_signed = false);
  Slot Out(size_t index, uint32_t bits) { return Out(operand(index), bits); }
  // It lasts for this instruction.
  Slot Temporary(uint32_t bits);
  Slot Constant(uint64_t value, uint32_t bits);
  // Its base has 32 bits in shared, local and parameter space, and otherwise 64.
  Pointer AddressOf(const ptx::Operand& address, ptx::Space space);
  // Of the current function's frame, in 64 bits.
  Slot FrameBase();
  uint32_t IndexOf(const AccessKind& kind);

  // The reference lasts until the next op is emitted.
  Op& Emit(Handler handler, std::initializer_list<Slot> slots = {}, int64_t immediate = 0);
  // For an op that often runs.
  template <Handler kHandler>
  Op& EmitFast(std::initializer_list<Slot> slots = {}, int64_t immediate = 0) {
    return Emit(Vectorised<kHandler>(simd_), slots, immediate);
  }
  // For Op::more.
  template <typename Details>
  const Details* Keep(Details details) {
    const auto kept = std::make_shared<const Details>(std::move(details));
    program.details.push_back(kept);
    return kept.get();
  }

  // Each emits `result = function(sources...)`, from the slots of those in that order. A rare
  // function is called for each lane, which takes less code.
  template <auto kFunction>
  Op& Apply(std::initializer_list<Slot> slots) {
    return EmitFast<Signature<decltype(kFunction)>::template Inlined<kFunction>>(slots);
  }
  template <typename Function>
  Op& ApplyRare(Function* function, std::initializer_list<Slot> slots) {
    Op& op = Emit(Signature<Function*>::Called, slots);
    op.more = static_cast<const void*>(Keep(function));
    return op;
  }
  // The same, on the instruction's own operands. They return the result's slot.
  template <auto kFunction>
  Slot Map() {
    const auto slots = Operands<Signature<decltype(kFunction)>>();
    return (Apply<kFunction>({}).slots = slots)[0];
  }
  template <typename Function>
  Slot MapRare(Function* function) {
    const auto slots = Operands<Signature<Function*>>();
    return (ApplyRare(function, {}).slots = slots)[0];
  }
  void Move(Slot to, Slot from, uint32_t bits);

  const Code& code;
  Layout& layout;
  Program& program;
  // The ops whose `immediate` is the index of an instruction, to be made a distance in ops.
  std::vector<size_t> branches;
  Engine engine = Engine::kThread;   // Of the instruction's ops from now on.
  std::optional<Purposes> purposes;  // Of the routine.
  uint32_t global_accesses = 0;      // So far.

 private:
  struct Widening {
    Slot to;
    Slot from;
    bool is_signed;
  };

  template <typename Shape>
  decltype(Op::slots) Operands() {
    return Operands(Shape::kResultBits, Shape::kIsResultSigned, Shape::kSourceBits);
  }
  decltype(Op::slots) Operands(uint32_t result_bits, bool is_signed,
                               std::span<const uint32_t> source_bits);
  Slot InRegister(const ptx::Operand& source, uint32_t bits);
  Slot Resize(Slot slot, uint32_t from_bits, uint32_t to_bits);
  // Its base has 64 bits.
  Pointer AddressOfSymbol(const ptx::Operand& symbol);

  const PlaceVariable& place_;
  const Simd simd_;
  const Routine* routine_ = nullptr;
  const ptx::Instruction* instruction_ = nullptr;
  std::vector<std::string_view> modifiers_;  // Not yet taken.
  std::vector<Widening> widenings_;
  std::map<uint32_t, std::vector<Slot>> temporaries_;  // By the bits of a lane, as is the next.
  std::map<uint32_t, size_t> temporaries_used_;
  std::map<std::pair<uint64_t, uint32_t>, Slot> constants_;
};

}  // namespace racecheck::execute
