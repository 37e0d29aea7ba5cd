#include "ptx/infer/program.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "common/status.h"

namespace racecheck::footprint {
namespace {

constexpr uint64_t kMaxParameterBytes = 1 << 16;
constexpr uint64_t kMaxLivenessBits = uint64_t{1} << 30;
constexpr uint32_t kMaxLoopDepth = 24;

bool EndsBlock(const Step& step) { return step.role >= Role::kBranch && step.role <= Role::kTrap; }

std::vector<uint32_t> Successors(const Block& block) {
  std::vector<uint32_t> successors = block.targets;
  if (block.next != kNoBlock) successors.push_back(block.next);
  return successors;
}

// In the order of the text. The last is the exit.
std::vector<Block> SplitIntoBlocks(std::vector<ptx::Instruction> instructions) {
  const size_t count = instructions.size();
  std::vector<Step> steps;
  steps.reserve(count);
  std::vector<uint32_t> block_at(count + 1, 0);  // At first, whether a block starts there.
  block_at[0] = block_at[count] = 1;
  const auto labels = [](const Step& step) {
    const ptx::Operand& target = step.operands.back();
    std::vector<uint32_t> positions;
    if (target.kind == OperandKind::kLabel) positions.push_back(target.index);
    for (const ptx::Operand& label : target.elements) positions.push_back(label.index);
    return positions;
  };
  for (ptx::Instruction& instruction : instructions) {
    const Step& step = steps.emplace_back(StepOf(std::move(instruction)));
    if (EndsBlock(step)) block_at[steps.size()] = 1;
    if (step.role != Role::kBranch) continue;
    for (const uint32_t position : labels(step)) block_at[position] = 1;
  }
  uint32_t last = 0;  // Block 0 is empty, so that the entry is in no loop.
  for (uint32_t& block : block_at) block = last += block;

  std::vector<Block> blocks(last + 1);
  blocks[0].next = 1;
  for (size_t i = 0; i < count; ++i) {
    Block& block = blocks[block_at[i]];
    const Step& step = block.steps.emplace_back(std::move(steps[i]));
    const bool goes_on = !EndsBlock(step) || step.guard >= 0;
    block.next = goes_on ? block_at[i] + 1 : kNoBlock;
    if (step.role == Role::kReturn) block.targets = {last};
    if (step.role != Role::kBranch) continue;
    for (const uint32_t position : labels(step)) block.targets.push_back(block_at[position]);
  }
  return blocks;
}

// Keeps the blocks that can be reached, in reverse postorder.
void Order(Program& program) {
  std::vector<Block>& blocks = program.blocks;
  std::vector<uint32_t> finished;
  std::vector<bool> seen(blocks.size());
  std::vector<std::pair<uint32_t, std::vector<uint32_t>>> path = {{0, Successors(blocks[0])}};
  seen[0] = true;
  while (!path.empty()) {
    std::vector<uint32_t>& left = path.back().second;
    if (left.empty()) {
      finished.push_back(path.back().first);
      path.pop_back();
      continue;
    }
    const auto latest = std::ranges::max_element(left);  // So that it ends up last, as in the text.
    const uint32_t next = *latest;
    left.erase(latest);
    if (!seen[next]) path.emplace_back(next, Successors(blocks[next]));
    seen[next] = true;
  }
  std::vector<uint32_t> number(blocks.size(), kNoBlock);
  std::vector<Block> ordered;
  for (auto block = finished.rbegin(); block != finished.rend(); ++block) {
    number[*block] = ordered.size();
    ordered.push_back(std::move(blocks[*block]));
  }
  for (Block& block : ordered) {
    for (uint32_t& target : block.targets) target = number[target];
    if (block.next != kNoBlock) block.next = number[block.next];
  }
  program.exit = number.back();
  blocks = std::move(ordered);
}

absl::Status FindLoops(std::vector<Block>& blocks) {
  std::vector<std::vector<uint32_t>> predecessors(blocks.size());
  for (uint32_t block = 0; block < blocks.size(); ++block) {
    for (const uint32_t next : Successors(blocks[block])) predecessors[next].push_back(block);
  }
  for (uint32_t header = blocks.size(); header-- > 0;) {  // Inner loops first.
    std::vector<uint32_t> open;
    for (const uint32_t from : predecessors[header]) {
      if (from >= header) open.push_back(from);
    }
    if (!open.empty()) blocks[header].loop = header;
    while (!open.empty()) {
      uint32_t block = open.back();
      open.pop_back();
      if (block < header) return absl::UnimplementedError("it has a loop with two ways in");
      uint32_t* owner = &blocks[block].loop;
      for (uint32_t depth = 0; *owner != kNoBlock && *owner != header; ++depth) {
        if (depth == kMaxLoopDepth) return absl::UnimplementedError("its loops nest too deeply");
        block = *owner;
        owner = &blocks[block].outer_loop;
      }
      if (*owner == header) continue;
      *owner = header;
      open.insert(open.end(), predecessors[block].begin(), predecessors[block].end());
    }
  }
  return absl::OkStatus();
}

void FindAborts(std::vector<Block>& blocks) {
  for (auto block = blocks.rbegin(); block != blocks.rend(); ++block) {
    const auto harmless = [](const Step& step) {
      return !HasEffect(step) || Prints(step) || step.role == Role::kBranch ||
             step.role == Role::kTrap || step.space == Space::kLocal || step.space == Space::kParam;
    };
    const std::vector<uint32_t> successors = Successors(*block);
    const bool goes_nowhere_else =
        successors.empty() ? !block->steps.empty() && block->steps.back().role == Role::kTrap
                           : std::ranges::all_of(successors, [&](uint32_t next) {
                               return blocks[next].only_aborts;
                             });
    block->only_aborts = goes_nowhere_else && std::ranges::all_of(block->steps, harmless);
  }
}

// Finds the registers that some effect depends on.
void FindWhatMatters(Program& program) {
  const size_t register_count = program.function.registers.size();
  program.matters.assign(register_count, false);
  program.read.resize(register_count);
  std::vector<std::vector<const Step*>> writers(register_count);
  std::vector<uint32_t> open;
  std::vector<uint32_t> registers;
  for (const Block& block : program.blocks) {
    for (const Step& step : block.steps) {
      if (HasEffect(step)) AddInputs(step, open);
      registers.clear();
      AddResults(step, registers);
      for (const uint32_t result : registers) writers[result].push_back(&step);
      registers.clear();
      const auto& operands = step.operands;
      for (size_t i = step.has_result; i < operands.size(); ++i)
        AddRegisters(operands[i], registers);
      for (const uint32_t input : registers) program.read[input] = true;
    }
  }
  for (const auto& [variable, index] : program.function.passed_in_register) {
    if (variable >= program.function.result_count) continue;
    open.push_back(index);
    program.read[index] = true;
  }
  while (!open.empty()) {
    const uint32_t index = open.back();
    open.pop_back();
    if (program.matters[index]) continue;
    program.matters[index] = true;
    for (const Step* writer : writers[index]) AddInputs(*writer, open);
  }
}

// Drops the instructions that no effect depends on. Shared memory mostly holds data, so it is
// followed only if an integer from it matters.
void Slice(Program& program) {
  FindWhatMatters(program);
  std::vector<uint32_t> results;
  const auto matters = [&](const Step& step) {
    results.clear();
    AddResults(step, results);
    return std::ranges::any_of(results, [&](uint32_t index) { return program.matters[index]; });
  };
  bool is_needed = false;
  bool is_possible = program.function.is_kernel;
  for (const Block& block : program.blocks) {
    for (const Step& step : block.steps) {
      is_needed |= step.role == Role::kLoad && step.space == Space::kShared &&
                   step.type.is_integer() && matters(step);
    }
  }
  for (const Block& block : program.blocks) {
    is_possible =
        is_possible && is_needed && std::ranges::none_of(block.steps, &Step::hides_shared_stores);
  }
  if (is_possible) {
    for (Block& block : program.blocks) {
      for (Step& step : block.steps)
        step.follows_shared =
            step.role != Role::kMatrix && (step.role != Role::kLoad || step.type.is_integer());
    }
    FindWhatMatters(program);
  }
  for (Block& block : program.blocks) {
    std::erase_if(block.steps,
                  [&](const Step& step) { return !HasEffect(step) && !matters(step); });
    block.steps.shrink_to_fit();
  }
}

void FindLiveRegisters(Program& program) {
  std::vector<Block>& blocks = program.blocks;
  using Bits = std::vector<uint64_t>;
  const size_t words = (program.matters.size() + 63) / 64;
  std::vector<Bits> live(blocks.size(), Bits(words));
  std::vector<Bits> killed = live;
  std::vector<Bits> assigned = live;  // By the header of a loop.
  const auto has = [](const Bits& bits, uint32_t i) { return (bits[i / 64] >> i % 64 & 1) != 0; };
  const auto add = [](Bits& bits, uint32_t i) { bits[i / 64] |= uint64_t{1} << i % 64; };
  std::vector<uint32_t> registers;
  for (uint32_t b = 0; b < blocks.size(); ++b) {
    for (const Step& step : blocks[b].steps) {
      registers.clear();
      AddInputs(step, registers);
      for (const uint32_t input : registers) {
        if (!has(killed[b], input)) add(live[b], input);
      }
      registers.clear();
      AddResults(step, registers);
      for (const uint32_t result : registers) {
        if (step.guard < 0) add(killed[b], result);
        for (uint32_t loop = blocks[b].loop; loop != kNoBlock; loop = blocks[loop].outer_loop) {
          add(assigned[loop], result);
        }
      }
    }
  }
  for (const auto& [variable, index] : program.function.passed_in_register) {
    if (variable < program.function.result_count && program.exit != kNoBlock) {
      add(live[program.exit], index);
    }
  }
  for (bool changed = true; std::exchange(changed, false);) {
    for (uint32_t b = blocks.size(); b-- > 0;) {
      for (const uint32_t next : Successors(blocks[b])) {
        for (size_t w = 0; w < words; ++w) {
          const uint64_t more = live[next][w] & ~killed[b][w] & ~live[b][w];
          live[b][w] |= more;
          changed |= more != 0;
        }
      }
    }
  }
  for (uint32_t b = 0; b < blocks.size(); ++b) {
    for (size_t w = 0; w < words; ++w) {
      for (uint64_t bits = live[b][w]; bits != 0; bits &= bits - 1) {
        const uint32_t index = 64 * w + std::countr_zero(bits);
        blocks[b].live.push_back(index);
        if (blocks[b].loop == b) blocks[b].assigned.push_back(has(assigned[b], index));
      }
    }
  }
}

void MarkParameterBytes(const Step& step, const ptx::Operand& operand, Program& program) {
  const auto bytes_of = [&](const ptx::Operand& name) -> std::vector<bool>* {
    const uint32_t ordinal = name.index - program.function.result_count;
    const bool is_parameter =
        name.kind == OperandKind::kVariable && ordinal < program.parameter_bytes.size();
    return is_parameter ? &program.parameter_bytes[ordinal] : nullptr;
  };
  if (step.role == Role::kLoad && operand.kind == OperandKind::kAddress &&
      bytes_of(operand.elements[0])) {
    std::vector<bool>& bytes = *bytes_of(operand.elements[0]);
    const uint64_t size = step.lanes * step.type.bits / 8;
    for (uint64_t i = 0; i < size; ++i) {
      if (operand.value + i < bytes.size()) bytes[operand.value + i] = true;
    }
    return;
  }
  if (std::vector<bool>* bytes = bytes_of(operand)) bytes->assign(bytes->size(), true);
  for (const ptx::Operand& element : operand.elements) MarkParameterBytes(step, element, program);
}

}  // namespace

absl::StatusOr<Program> Program::Build(ptx::Function function) {
  Program program = {.function = std::move(function)};
  program.blocks = SplitIntoBlocks(std::move(program.function.instructions));
  Order(program);
  if (program.blocks.size() * program.function.registers.size() > kMaxLivenessBits) {
    return absl::ResourceExhaustedError("it is too large to analyse");
  }
  RETURN_IF_ERROR(FindLoops(program.blocks));
  FindAborts(program.blocks);
  Slice(program);
  FindLiveRegisters(program);
  for (uint32_t i = 0; i < program.function.parameter_count; ++i) {
    const uint64_t size = program.function.variables[program.function.result_count + i].size;
    if (size > kMaxParameterBytes) return absl::InvalidArgumentError("a parameter is too large");
    program.parameter_bytes.emplace_back(size);
  }
  for (const Block& block : program.blocks) {
    for (const Step& step : block.steps) {
      for (const ptx::Operand& operand : step.operands) {
        MarkParameterBytes(step, operand, program);
      }
    }
  }
  return program;
}

bool Program::InLoop(uint32_t block, uint32_t header) const {
  uint32_t loop = blocks[block].loop;
  while (loop != kNoBlock && loop != header) loop = blocks[loop].outer_loop;
  return loop == header;
}

}  // namespace racecheck::footprint
