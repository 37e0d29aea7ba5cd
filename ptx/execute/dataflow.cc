#include "ptx/execute/dataflow.h"

#include <algorithm>
#include <initializer_list>
#include <span>
#include <utility>
#include <vector>

#include "ptx/execute/registers.h"

namespace racecheck::execute {
namespace {

using ptx::Instruction;
using ptx::Modifier;
using ptx::Operand;
using ptx::Space;
using Kind = Operand::Kind;

bool IsAnyOf(const Instruction& instruction, std::initializer_list<std::string_view> opcodes) {
  return std::ranges::count(opcodes, instruction.opcode) != 0;
}

bool MayBeGlobal(Space space) { return space == Space::kGlobal || space == Space::kGeneric; }

const Operand* AddressIn(const Instruction& instruction) {
  const auto found = std::ranges::find(instruction.operands, Kind::kAddress, &Operand::kind);
  return found == instruction.operands.end() ? nullptr : &*found;
}

// Walks back from the addresses of stores, through what can carry a pointer.
class PointerSearch {
 public:
  explicit PointerSearch(const ptx::Function& function)
      : function_(function), writers_(function.registers.size()) {
    for (const Instruction& instruction : function.instructions) {
      if (const Operand* result = ResultOf(instruction)) {
        ForEachRegister(*result, [&](uint32_t index) { writers_[index].push_back(&instruction); });
      }
    }
  }

  WrittenPointers Run() && {
    for (const Instruction& instruction : function_.instructions) {
      const Operand* address = AddressIn(instruction);
      const bool stores = IsAnyOf(instruction, {"st", "atom", "red", "multimem", "cp"}) ||
                          (instruction.opcode == "wmma" && instruction.Has(Modifier::kStore));
      if (stores && address != nullptr && MayBeGlobal(instruction.space) &&
          !instruction.Has(Modifier::kPrefetch)) {
        // A tensor map holds its pointer, and one that is not an argument has been loaded.
        found_.anything |= instruction.Has(Modifier::kTensor);
        Follow(address->elements[0]);
      }
      found_.anything |= instruction.opcode == "sust";
    }
    while (!open_.empty()) {
      const Instruction& writer = *open_.back();
      open_.pop_back();
      FollowSources(writer);
    }
    return std::move(found_);
  }

 private:
  void Follow(const Operand& operand) {
    if (operand.kind == Kind::kSymbol) found_.symbols.insert(operand.name);
    if (operand.kind == Kind::kVariable)
      found_.symbols.insert(function_.variables[operand.index].name);
    if (operand.kind != Kind::kRegister || function_.registers[operand.index].bits < 64) return;
    for (const Instruction* writer : std::exchange(writers_[operand.index], {})) {
      open_.push_back(writer);
    }
  }

  void FollowSources(const Instruction& writer) {
    const auto sources = std::span(writer.operands).subspan(1);
    if (sources.empty() || IsAnyOf(writer, {"mul", "shl", "div", "rem", "neg"})) return;
    if (writer.opcode == "cvta" && !MayBeGlobal(writer.space)) return;
    if (writer.opcode == "mad") return Follow(sources.back());
    if (writer.opcode == "ld" && writer.space == Space::kParam && function_.is_kernel) {
      return FollowParameter(writer, sources[0]);
    }
    // Besides a load, two halves may make a pointer, as after a shuffle.
    found_.anything |= sources[0].kind == Kind::kAddress || sources[0].kind == Kind::kVector;
    for (const Operand& source : sources) Follow(source);
  }

  void FollowParameter(const Instruction& load, const Operand& address) {
    const Operand* base = address.elements.empty() ? nullptr : &address.elements[0];
    if (base == nullptr || base->kind != Kind::kVariable) {
      found_.any_argument = true;
    } else if (base->index >= function_.parameter_count) {
      found_.anything = true;  // A call's result.
    } else {
      for (uint32_t i = 0; i < load.lanes; ++i) {
        found_.arguments.insert({base->index, address.value % (1 << 20) + 8 * i});
      }
    }
  }

  const ptx::Function& function_;
  std::vector<std::vector<const Instruction*>> writers_;  // By register, until it is followed.
  std::vector<const Instruction*> open_;
  WrittenPointers found_;
};

}  // namespace

WrittenPointers FindWrittenPointers(const ptx::Function& function) {
  return PointerSearch(function).Run();
}

bool AtomicsSteerAccesses(const ptx::Function& function) {
  std::vector<bool> is_steered(function.registers.size());
  bool is_stored = false;  // In memory of the block's or the thread's own.
  const auto reads_steered = [&](const Operand& operand) {
    bool found = false;
    ForEachRegister(operand, [&](uint32_t index) { found |= is_steered[index]; });
    return found;
  };
  for (bool has_spread = true; std::exchange(has_spread, false);) {
    for (const Instruction& instruction : function.instructions) {
      const Operand* result = ResultOf(instruction);
      const Operand* address = AddressIn(instruction);
      const bool is_global = address != nullptr && MayBeGlobal(instruction.space);
      if (is_global && reads_steered(*address)) return true;
      const bool is_tainted =
          instruction.opcode == "atom" || (is_stored && address != nullptr && !is_global) ||
          std::ranges::any_of(std::span(instruction.operands).subspan(result != nullptr),
                              reads_steered);
      if (!is_tainted) continue;
      if (instruction.opcode == "st" && !is_global) has_spread |= !std::exchange(is_stored, true);
      if (result == nullptr || (instruction.space == Space::kParam && function.is_kernel)) continue;
      ForEachRegister(*result, [&](uint32_t index) {
        has_spread |= !is_steered[index];
        is_steered[index] = true;
      });
    }
  }
  return false;
}

}  // namespace racecheck::execute
