#include "ptx/execute/registers.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <set>
#include <utility>

namespace racecheck::execute {
namespace {

using Kind = ptx::Operand::Kind;

struct Life {
  bool is_named = false;
  bool is_local = false;  // Each run of one basic block writes it before it reads it.
  uint32_t block = 0;
  size_t last = 0;
};

// Whether a basic block starts at each instruction.
std::vector<bool> FindLeaders(const ptx::Function& function) {
  std::vector<bool> leads(function.instructions.size() + 1);
  for (size_t i = 0; i < function.instructions.size(); ++i) {
    ForEachTarget(function.instructions[i],
                  [&](size_t target) { leads[target] = leads[i + 1] = true; });
  }
  return leads;
}

std::vector<Life> FindLives(const ptx::Function& function, const std::vector<uint32_t>& originals,
                            std::vector<uint32_t>& reads) {
  std::vector<Life> lives(function.registers.size());
  const std::vector<bool> leads = FindLeaders(function);
  uint32_t block = 0;
  for (size_t i = 0; i < function.instructions.size(); ++i) {
    const ptx::Instruction& instruction = function.instructions[i];
    block += leads[i];
    const auto name = [&](uint32_t index, bool defines) {
      Life& life = lives[originals[index]];
      life = {true, life.is_named ? life.is_local && life.block == block : defines, block, i};
    };
    const auto read = [&](uint32_t index) {
      name(index, /*defines=*/false);
      ++reads[index];
    };
    ForEachSource(instruction, read);
    ForEachResult(instruction, [&](uint32_t index) { name(index, instruction.guard < 0); });
  }
  return lives;
}

std::vector<std::optional<int64_t>> FindConstants(const ptx::Function& function) {
  std::vector<std::optional<int64_t>> constants(function.registers.size());
  std::vector<bool> is_written(function.registers.size());
  for (const ptx::Instruction& instruction : function.instructions) {
    if (instruction.operands.empty()) continue;
    const ptx::Operand& first = instruction.operands.front();
    const ptx::Operand& last = instruction.operands.back();
    const bool moves_integer = instruction.opcode == "mov" && instruction.guard < 0 &&
                               first.kind == Kind::kRegister && last.kind == Kind::kInteger;
    ForEachRegister(first, [&](uint32_t index) {
      constants[index] =
          moves_integer && !is_written[index] ? std::optional(last.value) : std::nullopt;
      is_written[index] = true;
    });
  }
  return constants;
}

// Whether some path from the start reads each register before it writes it.
std::vector<bool> FindUndefined(const ptx::Function& function) {
  using Set = std::vector<uint64_t>;  // A bit for each register.
  const size_t count = function.instructions.size();
  const std::vector<bool> leads = FindLeaders(function);
  std::vector<bool> is_undefined(function.registers.size());
  std::map<size_t, Set> written_at = {
      {0, Set(function.registers.size() / 64 + 1)}};  // On all paths to a block.
  for (std::set<size_t> open = {0}; !open.empty();) {
    size_t next = open.extract(open.begin()).value();
    Set written = written_at[next];
    const auto flow_to = [&](size_t target) {
      const auto [known, is_new] = written_at.try_emplace(target, written);
      const Set before = known->second;
      std::ranges::transform(before, written, known->second.begin(), std::bit_and());
      if (is_new || known->second != before) open.insert(target);
    };
    const auto read = [&](uint32_t index) {
      if ((written[index / 64] >> index % 64 & 1) == 0) is_undefined[index] = true;
    };
    while (next < count) {
      const ptx::Instruction& instruction = function.instructions[next++];
      ForEachSource(instruction, read);
      if (instruction.guard < 0) {
        ForEachResult(instruction,
                      [&](uint32_t index) { written[index / 64] |= uint64_t{1} << index % 64; });
      }
      ForEachTarget(instruction, flow_to);
      if (instruction.opcode == "bra" && instruction.guard < 0) break;
      if (!leads[next]) continue;
      flow_to(next);
      break;
    }
  }
  return is_undefined;
}

// Whether it is a plain load that stays inside one of a kernel's arguments.
bool LoadsArgument(const ptx::Instruction& load, const ptx::Function& kernel) {
  if (!kernel.is_kernel || !load.mnemonic.starts_with("ld.param.") || load.modifiers.any() ||
      load.operands.size() != 2 || load.operands[1].kind != Kind::kAddress) {
    return false;
  }
  const ptx::Operand& address = load.operands[1];
  const ptx::Operand& base = address.elements[0];
  const uint64_t offset = static_cast<uint64_t>(address.value) + base.value;
  const uint64_t size = load.lanes * load.type.bits / 8;
  if (base.kind != Kind::kVariable || base.index >= kernel.parameter_count) return false;
  const ptx::Variable& argument = kernel.variables[base.index];
  return offset < argument.size && size <= argument.size - offset;
}

// Whether each register is written by one instruction alone, before any reads it. That has no
// guard.
std::vector<bool> FindFixed(const ptx::Function& function, const std::vector<bool>& is_undefined) {
  std::vector<uint32_t> writes(function.registers.size());
  for (const ptx::Instruction& instruction : function.instructions) {
    // Those of wgmma and of a call are written too, though they are no results.
    if (instruction.operands.empty() || instruction.operands[0].kind == Kind::kAddress) continue;
    ForEachRegister(instruction.operands[0],
                    [&](uint32_t index) { writes[index] += instruction.guard < 0 ? 1 : 2; });
  }
  std::vector<bool> is_fixed(writes.size());
  for (size_t index = 0; function.is_kernel && index < writes.size(); ++index) {
    is_fixed[index] = writes[index] == 1 && !is_undefined[index];
  }
  return is_fixed;
}

// By register, the one of which it is a copy, or else itself. Those can have one slot.
std::vector<uint32_t> FindOriginals(const ptx::Function& function,
                                    const std::vector<bool>& is_fixed) {
  std::vector<uint32_t> originals(is_fixed.size());
  std::iota(originals.begin(), originals.end(), 0);
  std::vector<bool> is_defined(is_fixed.size());  // Earlier in the text.
  const auto is_plain = [&](const ptx::Operand& operand) {
    return operand.kind == Kind::kRegister && !operand.negated && is_fixed[operand.index];
  };
  for (const ptx::Instruction& instruction : function.instructions) {
    const std::vector<ptx::Operand>& operands = instruction.operands;
    const bool copies = instruction.opcode == "mov" ||
                        (instruction.opcode == "cvta" && instruction.space == ptx::Space::kGlobal);
    if (copies && operands.size() == 2 && std::ranges::all_of(operands, is_plain)) {
      const auto has_its_width = [&](const ptx::Operand& operand) {
        return function.registers[operand.index].bits == instruction.type.bits;
      };
      if (is_defined[operands[1].index] && std::ranges::all_of(operands, has_its_width)) {
        originals[operands[0].index] = originals[operands[1].index];
      }
    }
    ForEachResult(instruction, [&](uint32_t index) { is_defined[index] = true; });
  }
  return originals;
}

// Short blocks spend much of their time on their arguments and on what follows from those.
std::vector<bool> FindInvariants(const ptx::Function& function, const std::vector<bool>& is_fixed,
                                 std::vector<Life>& lives) {
  constexpr size_t kMostRegisters = 320;  // More would crowd the host's cache.
  std::vector<bool> is_invariant(function.instructions.size());
  std::set<uint32_t> known;
  for (size_t i = 0; i < is_invariant.size(); ++i) {
    const ptx::Instruction& instruction = function.instructions[i];
    bool holds =
        known.size() < kMostRegisters && VariationOf(instruction, function) == Variation::kLaunch;
    ForEachSource(instruction, [&](uint32_t index) { holds &= known.contains(index); });
    ForEachResult(instruction, [&](uint32_t index) { holds &= is_fixed[index]; });
    if (!holds) continue;
    is_invariant[i] = true;
    ForEachResult(instruction, [&](uint32_t index) {
      known.insert(index);
      lives[index].is_local = false;
    });
  }
  return is_invariant;
}

Variation VariationOf(const ptx::Operand& operand) {
  Variation variation = Variation::kLaunch;
  for (const ptx::Operand& element : operand.elements) {
    variation = std::max(variation, VariationOf(element));
  }
  if (operand.kind != Kind::kSymbol || !operand.name.starts_with('%')) return variation;
  const std::string_view name = operand.name.substr(0, operand.name.find('.'));
  if (name == "%tid" || name == "%ntid" || name == "%nctaid" || name == "%laneid") return variation;
  return name == "%ctaid" ? Variation::kBlock : Variation::kAny;
}

}  // namespace

bool OnlyComputes(const ptx::Instruction& instruction) {
  constexpr std::string_view kOpcodes[] = {
      "abs", "add", "and",   "bfe",  "bfi",  "cvt", "cvta", "div",  "ex2", "fma",
      "lg2", "mad", "max",   "min",  "mov",  "mul", "neg",  "not",  "or",  "prmt",
      "rcp", "rem", "rsqrt", "selp", "setp", "shl", "shr",  "sqrt", "sub", "xor"};
  // A carry is a result that no operand names.
  return std::ranges::count(kOpcodes, instruction.opcode) != 0 &&
         ResultOf(instruction) != nullptr &&
         instruction.mnemonic.find(".cc") == std::string_view::npos;
}

Variation VariationOf(const ptx::Instruction& instruction, const ptx::Function& function) {
  if (!OnlyComputes(instruction) && !LoadsArgument(instruction, function)) return Variation::kAny;
  Variation variation = Variation::kLaunch;
  for (const ptx::Operand& operand : instruction.operands) {
    variation = std::max(variation, VariationOf(operand));
  }
  return variation;
}

const ptx::Operand* ResultOf(const ptx::Instruction& instruction) {
  const std::string_view opcode = instruction.opcode;
  const bool is_barrier = opcode == "bar" || opcode == "barrier";
  // That of wgmma is a source too.
  const bool has_none = instruction.operands.empty() || opcode == "brx" || opcode == "nanosleep" ||
                        opcode == "call" || opcode == "stackrestore" || opcode == "wgmma" ||
                        (is_barrier && !instruction.Has(ptx::Modifier::kRed));
  return has_none || instruction.operands[0].kind == Kind::kAddress ? nullptr
                                                                    : &instruction.operands[0];
}

Register RegisterFile::Add(uint32_t bits) {
  const uint32_t lane_bits = LaneBits(bits);
  if (lane_bits != 1)
    return {Slot{std::exchange(bytes_, bytes_ + kLanes * lane_bits / 8)}, lane_bits};
  if (next_predicate_ % sizeof(CacheLine) == 0) {
    next_predicate_ = std::exchange(bytes_, bytes_ + sizeof(CacheLine));
  }
  return {Slot{std::exchange(next_predicate_, next_predicate_ + sizeof(Mask))}, 1};
}

Assignment AssignRegisters(const ptx::Function& function, RegisterFile& file) {
  const size_t count = function.registers.size();
  Assignment assignment = {std::vector<Register>(count), std::vector<uint32_t>(count)};
  const std::vector<bool> is_undefined = FindUndefined(function);
  const std::vector<bool> is_fixed = FindFixed(function, is_undefined);
  const std::vector<uint32_t> originals = FindOriginals(function, is_fixed);
  std::vector<Life> lives = FindLives(function, originals, assignment.reads);
  assignment.is_invariant = FindInvariants(function, is_fixed, lives);
  std::map<uint32_t, std::vector<Register>> unused;  // By lane_bits.
  const auto assign = [&](uint32_t named) {
    const uint32_t index = originals[named];
    Register& assigned = assignment.by_index[index];
    if (assigned.lane_bits != 0) return;
    const uint32_t bits = std::clamp(function.registers[index].bits, 1U, 128U);
    std::vector<Register>& pool = unused[LaneBits(bits)];
    if (lives[index].is_local && !pool.empty()) {
      assigned = pool.back();
      return pool.pop_back();
    }
    assigned = assignment.distinct.emplace_back(file.Add(bits));
  };
  for (size_t i = 0; i < function.instructions.size(); ++i) {
    const ptx::Instruction& instruction = function.instructions[i];
    if (instruction.guard >= 0) assign(instruction.guard);
    for (const ptx::Operand& operand : instruction.operands) ForEachRegister(operand, assign);
    // Only now, so that an instruction's result never shares a slot with another of its operands.
    const auto release = [&](uint32_t named) {
      const uint32_t index = originals[named];
      if (lives[index].last != i || !std::exchange(lives[index].is_local, false)) return;
      unused[assignment.by_index[index].lane_bits].push_back(assignment.by_index[index]);
    };
    if (instruction.guard >= 0) release(instruction.guard);
    for (const ptx::Operand& operand : instruction.operands) ForEachRegister(operand, release);
  }
  assignment.constants = FindConstants(function);
  for (size_t index = 0; index < count; ++index) {
    assignment.by_index[index] = assignment.by_index[originals[index]];
    if (!is_undefined[index]) continue;
    assignment.undefined.push_back(assignment.by_index[index]);
    assignment.constants[index].reset();
  }
  return assignment;
}

}  // namespace racecheck::execute
