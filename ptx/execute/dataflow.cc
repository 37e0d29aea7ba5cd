#include "ptx/execute/dataflow.h"

#include <algorithm>
#include <initializer_list>
#include <map>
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

bool MayWriteGlobal(const Instruction& instruction) {
  const bool stores =
      IsAnyOf(instruction, {"st", "atom", "red", "multimem", "cp", "tensormap", "discard"}) ||
      (instruction.opcode == "wmma" && instruction.Has(Modifier::kStore));
  // What signals an mbarrier writes only shared memory.
  return stores && MayBeGlobal(instruction.space) &&
         !instruction.HasAny(Modifier::kPrefetch, Modifier::kArrive, Modifier::kCompleteTx);
}

// Walks back from the addresses of stores, through what can carry a pointer.
class PointerSearch {
 public:
  explicit PointerSearch(const ptx::Function& function)
      : function_(function),
        writers_(function.registers.size()),
        is_followed_(function.registers.size()) {
    for (const Instruction& instruction : function.instructions) {
      if (const Operand* result = ResultOf(instruction)) {
        ForEachRegister(*result, [&](uint32_t index) { writers_[index].push_back(&instruction); });
      }
    }
  }

  WrittenPointers Run() && {
    for (const Instruction& instruction : function_.instructions) {
      const Operand* address = AddressIn(instruction);
      if (address != nullptr && MayWriteGlobal(instruction)) {
        if (instruction.Has(Modifier::kTensor)) {
          FollowTensorMap(address->elements[0], address->value);
        } else {
          Follow(address->elements[0]);
        }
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
    if (is_followed_[operand.index]) return;
    is_followed_[operand.index] = true;
    open_.insert(open_.end(), writers_[operand.index].begin(), writers_[operand.index].end());
  }

  // A map holds its pointer in its first word. One that is not in an argument has been loaded.
  void FollowTensorMap(const Operand& map, uint64_t offset, int depth = 0) {
    constexpr int kMostDepth = 16;
    if (map.kind == Kind::kVariable && function_.is_kernel &&
        map.index < function_.parameter_count) {
      found_.arguments.insert({map.index, static_cast<int64_t>((offset + map.value) % (1 << 20))});
      return;
    }
    if (map.kind == Kind::kRegister && writers_[map.index].size() == 1 && depth < kMostDepth) {
      const Instruction& writer = *writers_[map.index][0];
      const std::vector<Operand>& operands = writer.operands;
      if (IsAnyOf(writer, {"mov", "cvta"}) && operands.size() == 2) {
        return FollowTensorMap(operands[1], offset, depth + 1);
      }
      if (writer.opcode == "add" && operands.size() == 3 && operands[2].kind == Kind::kInteger) {
        return FollowTensorMap(operands[1], offset + operands[2].value, depth + 1);
      }
    }
    found_.anything = true;
  }

  bool IsUpperHalf(const Operand& operand) const {
    const auto shifts_up = [](const Instruction* writer) {
      return writer->opcode == "shl" && writer->operands.back().value == 32;
    };
    return operand.kind == Kind::kRegister &&
           std::ranges::any_of(writers_[operand.index], shifts_up);
  }

  bool JoinsHalves(const Instruction& writer, std::span<const Operand> sources) const {
    if (writer.opcode == "or") {
      return std::ranges::any_of(sources,
                                 [&](const Operand& source) { return IsUpperHalf(source); });
    }
    return sources[0].kind == Kind::kVector ||
           (writer.opcode == "bfi" && sources.back().value == 32);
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
    found_.anything |= sources[0].kind == Kind::kAddress || JoinsHalves(writer, sources);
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
  std::vector<std::vector<const Instruction*>> writers_;  // By register, as is the next.
  std::vector<bool> is_followed_;
  std::vector<const Instruction*> open_;
  WrittenPointers found_;
};

// Spreads forward from the results of atomics.
class SteeringSearch {
 public:
  bool Run(std::span<const ptx::Function* const> functions) && {
    while (std::exchange(has_spread_, false)) {
      for (const ptx::Function* function : functions) {
        is_steered_ = &by_function_.try_emplace(function, function->registers.size()).first->second;
        for (const Instruction& instruction : function->instructions) {
          if (HasSteeredAddress(instruction)) return true;
          if (ReadsSteered(*function, instruction)) Spread(instruction);
        }
      }
    }
    return false;
  }

 private:
  bool IsSteered(const Operand& operand) const {
    bool found = false;
    ForEachRegister(operand, [&](uint32_t index) { found |= (*is_steered_)[index]; });
    return found;
  }

  bool HasSteeredAddress(const Instruction& instruction) const {
    // Which thread wins may decide whether a later access is made at all.
    const bool is_guarded = instruction.guard >= 0 && (*is_steered_)[instruction.guard];
    const bool decides = IsAnyOf(instruction, {"bra", "call", "ret", "exit"}) ||
                         (AddressIn(instruction) != nullptr && MayBeGlobal(instruction.space));
    if (is_guarded && decides) return true;
    // A copy's source and size say what it touches, as each field of a tensor map does.
    const bool loads = instruction.opcode == "cp" && instruction.source_space == Space::kGlobal;
    if (loads || instruction.opcode == "tensormap" || instruction.Has(Modifier::kBulk)) {
      return std::ranges::any_of(instruction.operands,
                                 [&](const Operand& operand) { return IsSteered(operand); });
    }
    const Operand* address = AddressIn(instruction);
    return address != nullptr && MayBeGlobal(instruction.space) && IsSteered(*address);
  }

  bool ReadsSteered(const ptx::Function& function, const Instruction& instruction) const {
    const Operand* address = AddressIn(instruction);
    if (address != nullptr && instruction.space == Space::kParam && function.is_kernel) {
      const Operand& base = address->elements[0];
      if (base.kind != Kind::kVariable || base.index < function.parameter_count) return false;
    }
    if (instruction.opcode == "atom") return true;
    if (is_stored_ && address != nullptr && instruction.space != Space::kGlobal) return true;
    if (instruction.guard >= 0 && (*is_steered_)[instruction.guard]) return true;
    return std::ranges::any_of(
        std::span(instruction.operands).subspan(ResultOf(instruction) != nullptr),
        [&](const Operand& source) { return IsSteered(source); });
  }

  void Spread(const Instruction& instruction) {
    if (instruction.opcode == "st" && instruction.space != Space::kGlobal) {
      has_spread_ |= !std::exchange(is_stored_, true);
    }
    const Operand* result = ResultOf(instruction);
    if (result == nullptr) return;
    ForEachRegister(*result, [&](uint32_t index) {
      has_spread_ |= !(*is_steered_)[index];
      (*is_steered_)[index] = true;
    });
  }

  std::map<const ptx::Function*, std::vector<bool>> by_function_;
  std::vector<bool>* is_steered_ = nullptr;  // By register of the current function.
  bool is_stored_ = false;  // In memory of the block's or the thread's own, which calls use too.
  bool has_spread_ = true;
};

}  // namespace

WrittenPointers FindWrittenPointers(const ptx::Function& function) {
  return PointerSearch(function).Run();
}

bool AtomicsSteerAccesses(std::span<const ptx::Function* const> functions) {
  return SteeringSearch().Run(functions);
}

}  // namespace racecheck::execute
