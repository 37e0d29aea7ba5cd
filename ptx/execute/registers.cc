#include "ptx/execute/registers.h"

#include <algorithm>
#include <functional>
#include <map>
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

template <typename Visit>
void ForEachTarget(const ptx::Instruction& instruction, const Visit& visit) {
  if (instruction.opcode != "bra" && instruction.opcode != "brx") return;
  const ptx::Operand& target = instruction.operands.back();
  if (target.kind == Kind::kLabel) visit(target.index);
  for (const ptx::Operand& label : target.elements) visit(label.index);
}

// Whether a basic block starts at each instruction.
std::vector<bool> FindLeaders(const ptx::Function& function) {
  std::vector<bool> leads(function.instructions.size() + 1);
  for (size_t i = 0; i < function.instructions.size(); ++i) {
    ForEachTarget(function.instructions[i],
                  [&](size_t target) { leads[target] = leads[i + 1] = true; });
  }
  return leads;
}

std::vector<Life> FindLives(const ptx::Function& function, std::vector<uint32_t>& reads) {
  std::vector<Life> lives(function.registers.size());
  const std::vector<bool> leads = FindLeaders(function);
  uint32_t block = 0;
  for (size_t i = 0; i < function.instructions.size(); ++i) {
    const ptx::Instruction& instruction = function.instructions[i];
    block += leads[i];
    const auto name = [&](uint32_t index, bool defines) {
      Life& life = lives[index];
      life = {true, life.is_named ? life.is_local && life.block == block : defines, block, i};
    };
    const auto read = [&](uint32_t index) {
      name(index, /*defines=*/false);
      ++reads[index];
    };
    const ptx::Operand* result = ResultOf(instruction);
    if (instruction.guard >= 0) read(instruction.guard);
    for (const ptx::Operand& operand : instruction.operands) {
      if (&operand != result) ForEachRegister(operand, read);
    }
    if (result == nullptr) continue;
    ForEachRegister(*result, [&](uint32_t index) { name(index, instruction.guard < 0); });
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
      const ptx::Operand* result = ResultOf(instruction);
      if (instruction.guard >= 0) read(instruction.guard);
      for (const ptx::Operand& operand : instruction.operands) {
        if (&operand != result) ForEachRegister(operand, read);
      }
      if (result != nullptr && instruction.guard < 0) {
        ForEachRegister(*result,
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

}  // namespace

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
  std::vector<Life> lives = FindLives(function, assignment.reads);
  std::map<uint32_t, std::vector<Register>> unused;  // By lane_bits.
  const auto assign = [&](uint32_t index) {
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
    const auto release = [&](uint32_t index) {
      if (lives[index].last != i || !std::exchange(lives[index].is_local, false)) return;
      unused[assignment.by_index[index].lane_bits].push_back(assignment.by_index[index]);
    };
    if (instruction.guard >= 0) release(instruction.guard);
    for (const ptx::Operand& operand : instruction.operands) ForEachRegister(operand, release);
  }
  const std::vector<bool> is_undefined = FindUndefined(function);
  assignment.constants = FindConstants(function);
  for (size_t index = 0; index < count; ++index) {
    if (!is_undefined[index]) continue;
    assignment.undefined.push_back(assignment.by_index[index]);
    assignment.constants[index].reset();
  }
  return assignment;
}

}  // namespace racecheck::execute
