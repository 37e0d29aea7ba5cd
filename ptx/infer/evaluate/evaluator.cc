// Blocks, branches and calls.
#include "ptx/infer/evaluate/evaluator.h"

#include <cstring>

namespace racecheck::footprint {
namespace {

using OperandKind = ptx::Operand::Kind;

constexpr int kMaxCallDepth = 24;
constexpr uint64_t kStepsToRefute = 60'000;

// Spaces other than global are given addresses that no allocation has.
constexpr uint64_t kOnChipAddress = uint64_t{1} << 60;
constexpr uint64_t kArgumentsAddress = uint64_t{3} << 59;

}  // namespace

std::optional<Evaluation> Evaluator::Run(Library::Code kernel, const PointerWords& pointers,
                                         uint64_t budget) {
  deadline_ = algebra_.work() + budget;
  algebra_.Allow(budget);
  scope_ = {.condition = algebra_.True(), .points = 1};
  for (size_t axis = 0; axis < 3; ++axis) {
    thread_[axis] = algebra_.Variable({0, launch_.block[axis] - 1});
    scope_.points *= static_cast<double>(launch_.block[axis]) * launch_.grid[axis];
  }
  for (size_t axis = 0; axis < 3; ++axis)
    block_[axis] = algebra_.Variable({0, launch_.grid[axis] - 1});
  result_.newest_coordinate = algebra_.size() - 1;
  on_chip_ = algebra_.NewPointer({.space = Pointer::Space::kOnChip, .address = kOnChipAddress});

  const Program& program = *kernel.program;
  Frame frame = {kernel, std::vector<Expr>(program.function.registers.size()),
                 std::vector<Expr>(program.function.variables.size())};
  for (uint32_t ordinal = 0; ordinal < pointers.size(); ++ordinal) {
    const std::string_view bytes = launch_.arguments[ordinal];
    const std::vector<bool>& matters = program.parameter_bytes[ordinal];
    const Expr parameter =
        algebra_.NewPointer({.space = Pointer::Space::kParameter,
                             .address = kArgumentsAddress + (uint64_t{ordinal} << 20),
                             .size = matters.size(),
                             .argument = ordinal});
    frame.variables[program.function.result_count + ordinal] = parameter;
    for (uint32_t offset = 0; offset < matters.size(); offset += sizeof(uint64_t)) {
      const uint32_t size = std::min(sizeof(uint64_t), matters.size() - offset);
      uint64_t word = 0;
      std::memcpy(&word, bytes.data() + offset, size);
      const Expr value =
          pointers[ordinal][offset / sizeof(uint64_t)]
              ? algebra_.NewPointer(
                    {.address = word, .argument = ordinal, .argument_offset = offset})
              : algebra_.Constant(word);
      arguments_[{parameter->value, offset}] = {size, value};
    }
  }
  frame_ = &frame;
  RunFunction({.path = algebra_.True(), .waited = algebra_.False()});
  frame_ = nullptr;
  if (Stopped()) return std::nullopt;
  std::vector<Expr*> roots;
  for (Touch& touch : result_.touches)
    roots.insert(roots.end(), {&touch.address, &touch.condition});
  shared_.Forward(roots, block_);
  if (Stopped()) return std::nullopt;
  for (size_t i = first_after_poll_.value_or(SIZE_MAX); i < result_.touches.size(); ++i) {
    result_.touches[i].doubt = Doubt::kDeviceFlag;
  }
  return std::move(result_);
}

bool Evaluator::Stopped() const { return failed_ || algebra_.exhausted(); }

bool Evaluator::MayHold(Expr condition) {
  if (condition->is_constant() || Stopped()) return condition != algebra_.False();
  const bool may_hold = solver_.MayHold(condition, kStepsToRefute);
  failed_ = algebra_.work() > deadline_;
  algebra_.Allow(failed_ ? 0 : deadline_ - algebra_.work());
  return may_hold;
}

Expr Evaluator::Active() {
  return algebra_.And(scope_.condition, algebra_.And(state_.path, guard_));
}

void Evaluator::GiveUp(const std::string& reason) {
  if (!scope_.is_trial && result_.opaque.empty() && MayHold(Active())) result_.opaque = reason;
}

std::optional<Evaluator::State> Evaluator::RunFunction(State state) {
  const Program& program = *frame_->code.program;
  state.registers.clear();
  for (const uint32_t index : program.blocks[0].live)
    state.registers.push_back(frame_->registers[index]);
  Arrivals returned = RunBlocks(kNoBlock, 0, std::move(state));
  if (returned.empty()) return std::nullopt;
  return std::move(returned.begin()->second);
}

// Runs one iteration of a loop, or a whole function. Returns the threads that leave or go round.
Evaluator::Arrivals Evaluator::RunBlocks(uint32_t loop, uint32_t first, State state) {
  const Program& program = *frame_->code.program;
  Arrivals inside;
  Arrivals leaving;
  inside.emplace(first, std::move(state));
  while (!inside.empty() && !Stopped()) {
    auto next = inside.extract(inside.begin());
    const uint32_t index = next.key();
    Arrivals onward = program.blocks[index].loop == loop ? RunBlock(index, std::move(next.mapped()))
                                                         : RunLoop(index, std::move(next.mapped()));
    for (auto& [target, arriving] : onward) {
      const bool stays = target != loop && target != program.exit && program.InLoop(target, loop);
      Arrive(target, std::move(arriving), stays ? inside : leaving);
    }
  }
  return leaving;
}

Evaluator::Arrivals Evaluator::RunBlock(uint32_t index, State state) {
  const Block& block = frame_->code.program->blocks[index];
  for (size_t i = 0; i < block.live.size(); ++i)
    frame_->registers[block.live[i]] = state.registers[i];
  state_ = std::move(state);
  algebra_.Charge(1 + block.steps.size() + block.live.size() / 8);
  for (const Step& step : block.steps) {
    if (Stopped() || state_.path == algebra_.False()) return {};
    guard_ = algebra_.True();
    if (const ptx::Instruction& instruction = *step.instruction; instruction.guard >= 0) {
      guard_ = Condition({.kind = OperandKind::kRegister,
                          .negated = instruction.guard_negated,
                          .index = static_cast<uint32_t>(instruction.guard)});
    }
    if (guard_ != algebra_.False()) Execute(step);
  }
  Arrivals arrivals;
  if (!Stopped()) Leave(block, arrivals);
  return arrivals;
}

void Evaluator::Leave(const Block& block, Arrivals& arrivals) {
  if (block.targets.empty()) return Send(block.next, state_.path, arrivals);
  const Step& branch = block.steps.back();
  const std::vector<Block>& blocks = frame_->code.program->blocks;
  // An assertion about loaded data is taken to hold, or all that follows would be in doubt.
  if (guard_->Has(kAlwaysUnknown) && block.targets.size() == 1 && block.next != kNoBlock) {
    if (blocks[block.next].only_aborts) guard_ = algebra_.True();
    if (blocks[block.targets[0]].only_aborts) guard_ = algebra_.False();
  }
  Expr rest = algebra_.And(state_.path, guard_);
  for (size_t i = 0; i + 1 < block.targets.size(); ++i) {
    const Expr index = Value(branch, 0, {Type::Class::kUnsigned, 32});
    const Expr chosen = algebra_.AtMost(index, algebra_.Constant(i));
    Send(block.targets[i], algebra_.And(rest, chosen), arrivals);
    rest = algebra_.And(rest, algebra_.Not(chosen));
  }
  Send(block.targets.back(), rest, arrivals);
  Send(block.next, algebra_.And(state_.path, algebra_.Not(guard_)), arrivals);
}

void Evaluator::Send(uint32_t block, Expr path, Arrivals& arrivals) {
  if (block == kNoBlock || path == algebra_.False()) return;
  State state = {.path = path, .waited = state_.waited, .cells = state_.cells};
  algebra_.Charge(state.cells.size());
  const std::vector<uint32_t>& live = frame_->code.program->blocks[block].live;
  state.registers.reserve(live.size());
  for (const uint32_t index : live) state.registers.push_back(frame_->registers[index]);
  Arrive(block, std::move(state), arrivals);
}

void Evaluator::Arrive(uint32_t block, State state, Arrivals& arrivals) {
  if (state.path == algebra_.False()) return;
  const auto [entry, is_first] = arrivals.try_emplace(block, std::move(state));
  if (is_first) return;
  // NOLINTBEGIN(bugprone-use-after-move): try_emplace moves only what it inserts.
  State& merged = entry->second;
  merged.path = algebra_.Or(merged.path, state.path);
  const Expr newcomers = algebra_.Assuming(state.path, merged.path);
  merged.waited = algebra_.Choose(newcomers, state.waited, merged.waited);
  const std::vector<uint32_t>& live = frame_->code.program->blocks[block].live;
  for (size_t i = 0; i < live.size() && !Stopped(); ++i) {
    const Expr theirs = state.registers[i];
    Expr& ours = merged.registers[i];
    if (theirs == nullptr || ours == nullptr) {
      ours = ours == nullptr ? theirs : ours;
    } else {
      ours = IsPredicate(live[i]) ? algebra_.Choose(newcomers, theirs, ours)
                                  : algebra_.Select(newcomers, theirs, ours);
    }
  }
  MergeCells(algebra_, merged.cells, state.cells, newcomers);
  // NOLINTEND(bugprone-use-after-move)
}

void Evaluator::Execute(const Step& step) {
  switch (step.op) {
    case Op::kLoad:
      return Load(step);
    case Op::kStore:
      return Store(step);
    case Op::kAtomic:
      return Update(step);
    case Op::kCopy:
      return Copy(step);
    case Op::kMatrix:
      return Matrix(step);
    case Op::kDiscard:
      return Record({.mode = Mode::kWrite, .address = AddressOf(OperandAt(step, 0)), .bytes = 128},
                    algebra_.True());
    case Op::kBarrier:
    case Op::kWait:
    case Op::kTrigger:
      return Synchronize(step);
    case Op::kCall:
      return Call(step);
    case Op::kBranch:
    case Op::kReturn:
    case Op::kIgnore:
      return;
    case Op::kTrap:
      if (guard_->Has(kAlwaysUnknown)) return;
      if (Active() == algebra_.True()) {
        GiveUp("every thread of its PTX traps, as in a stub for another architecture");
      }
      [[fallthrough]];
    case Op::kExit:
      state_.path = algebra_.And(state_.path, algebra_.Not(guard_));
      return;
    case Op::kUnknown:
      GiveUp("it uses the instruction " + std::string(step.instruction->opcode()) +
             ", which is not understood");
      [[fallthrough]];
    case Op::kCalculate:
      if (step.has_result) AssignUnknown(OperandAt(step, 0), kLoaded);
      return;
    default:
      return Calculate(step);
  }
}

void Evaluator::Synchronize(const Step& step) {
  if (step.op == Op::kWait) {
    result_.waits |= !scope_.is_trial && Active() != algebra_.False();
    state_.waited = algebra_.Or(state_.waited, guard_);
  } else if (step.op == Op::kTrigger) {
    result_.triggers_before_wait |=
        !scope_.is_trial && MayHold(algebra_.And(Active(), algebra_.Not(state_.waited)));
  } else if (step.has_result) {
    AssignUnknown(OperandAt(step, 0), kLoaded);
  } else if (!state_.waited->is_constant() && !state_.waited->Has(kUnknown) && step.Has("sync") &&
             !step.Has("warp") && step.instruction->operands.size() == 1 &&
             Active() == algebra_.True()) {
    // Past a barrier of the whole block, its first thread's wait serves all.
    Replacements first_thread;
    for (const Expr axis : thread_) {
      if (!axis->is_constant()) first_thread.push_back({axis, algebra_.False()});
    }
    state_.waited = algebra_.Or(state_.waited, algebra_.Replaced(state_.waited, first_thread));
  }
}

// A parameter of the callee shares its place with the caller's variable, so nothing is copied.
void Evaluator::Call(const Step& step) {
  const ptx::Operand& target = OperandAt(step, step.has_result);
  const auto fail = [&](const std::string& reason) {
    GiveUp(reason);
    state_.cells.clear();
    if (step.has_result) AssignUnknown(OperandAt(step, 0), kLoaded);
  };
  if (target.kind != OperandKind::kSymbol) return fail("it calls a function through a pointer");
  if (CallRuntime(step, target.name)) return;
  const absl::StatusOr<Library::Code> code = library_.Find(target.name, frame_->code.unit);
  const std::string call = "it calls " + std::string(target.name);
  if (!code.ok()) return fail(call + ", and " + std::string(code.status().message()));
  if (frame_->depth == kMaxCallDepth) return fail(call + " recursively");
  const Program& program = *code->program;
  if (frame_->depth > 4 && !MayHold(Active())) return;  // The end of a recursion.

  std::vector<const ptx::Operand*> passed;  // By the callee's variable.
  const auto& operands = step.instruction->operands;
  for (size_t i = 0; i < std::min<size_t>(operands.size(), step.has_result + 2); ++i) {
    for (const ptx::Operand& element : operands[i].elements) passed.push_back(&element);
  }
  const ptx::Function& function = program.function;
  if (passed.size() != function.result_count + function.parameter_count || function.is_kernel) {
    return fail(call + " with the wrong arguments");
  }
  Frame callee = {*code, std::vector<Expr>(function.registers.size()),
                  std::vector<Expr>(function.variables.size()), frame_->depth + 1};
  algebra_.Charge(callee.registers.size() / 8);
  for (uint32_t i = 0; i < passed.size(); ++i) {
    const auto in_register = function.passed_in_register.find(i);
    const bool by_place = passed[i]->kind == OperandKind::kVariable;
    if (by_place != (in_register == function.passed_in_register.end())) {
      return fail(call + " with a mix of registers and parameters");
    }
    if (by_place) {
      callee.variables[i] = AddressOfVariable(passed[i]->index);
    } else if (i >= function.result_count) {
      callee.registers[in_register->second] = function.registers[in_register->second] == "pred"
                                                  ? Condition(*passed[i])
                                                  : Bits(*passed[i], {});
    }
  }

  const Expr guard = guard_;
  State skipping = state_;
  skipping.path = algebra_.And(state_.path, algebra_.Not(guard));
  State entering = std::move(state_);
  entering.path = algebra_.And(entering.path, guard);
  Frame* caller = std::exchange(frame_, &callee);
  std::optional<State> returned = RunFunction(std::move(entering));
  frame_ = caller;
  guard_ = guard;
  state_ = std::move(skipping);
  if (!returned) return;

  state_.path = algebra_.Or(state_.path, returned->path);
  state_.waited = algebra_.Choose(guard, returned->waited, state_.waited);
  if (guard != algebra_.True())
    MergeCells(algebra_, returned->cells, state_.cells, algebra_.Not(guard));
  state_.cells = std::move(returned->cells);
  for (uint32_t i = function.result_count; i < callee.variables.size(); ++i) {
    if (const Expr dead = callee.variables[i]) EraseCells(state_.cells, dead->value, Range::All());
  }
  const std::vector<uint32_t>& live = program.blocks[program.exit].live;
  for (const auto& [variable, index] : function.passed_in_register) {
    if (variable >= function.result_count) continue;
    const Expr value = returned->registers[std::ranges::find(live, index) - live.begin()];
    if (value == nullptr) {
      AssignUnknown(*passed[variable], kUnmodelled);
    } else if (function.registers[index] == "pred") {
      AssignCondition(*passed[variable], value);
    } else {
      Assign(*passed[variable], value);
    }
  }
}

}  // namespace racecheck::footprint
