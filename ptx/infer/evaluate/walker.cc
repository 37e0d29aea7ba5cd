#include "ptx/infer/evaluate/walker.h"

#include <utility>
#include <vector>

#include "ptx/infer/instructions/execution.h"

namespace racecheck::footprint {

std::optional<State> Walker::RunFunction(State state) {
  const Program& program = frame_.program();
  state.registers.clear();
  for (const uint32_t index : program.blocks[0].live) state.registers.push_back(frame_.held(index));
  Arrivals returned = RunBlocks(kNoBlock, 0, std::move(state));
  if (returned.empty()) return std::nullopt;
  return std::move(returned.begin()->second);
}

Arrivals Walker::RunBlocks(uint32_t loop, uint32_t first, State state) {
  const Program& program = frame_.program();
  Arrivals inside;
  Arrivals leaving;
  inside.emplace(first, std::move(state));
  while (!inside.empty() && !device_.budget.spent()) {
    auto next = inside.extract(inside.begin());
    const uint32_t index = next.key();
    Arrivals onward = program.blocks[index].loop == loop
                          ? RunBlock(index, std::move(next.mapped()))
                          : RunLoop(device_, frame_, scope_, index, std::move(next.mapped()));
    for (auto& [target, arriving] : onward) {
      const bool stays = target != loop && target != program.exit && program.InLoop(target, loop);
      Arrive(target, std::move(arriving), stays ? inside : leaving);
    }
  }
  return leaving;
}

Arrivals Walker::RunBlock(uint32_t index, State state) {
  const Block& block = frame_.program().blocks[index];
  for (size_t i = 0; i < block.live.size(); ++i) frame_.held(block.live[i]) = state.registers[i];
  Threads threads = {scope_, state};
  algebra_.Charge(1 + block.steps.size() + block.live.size() / 8);
  for (const Step& step : block.steps) {
    if (device_.budget.spent() || state.path == algebra_.False()) return {};
    threads.guard = algebra_.True();
    if (step.guard >= 0) {
      threads.guard = frame_.Condition({.kind = OperandKind::kRegister,
                                        .negated = step.guard_negated,
                                        .index = static_cast<uint32_t>(step.guard)});
    }
    Execution execution = {step, threads, frame_, device_};
    if (threads.guard != algebra_.False()) step.run(execution);
  }
  Arrivals arrivals;
  if (!device_.budget.spent()) Leave(block, threads, arrivals);
  return arrivals;
}

void Walker::Leave(const Block& block, Threads& threads, Arrivals& arrivals) {
  const State& state = threads.state;
  Expr& guard = threads.guard;
  if (block.targets.empty()) return Send(block.next, state, state.path, arrivals);
  const std::vector<Block>& blocks = frame_.program().blocks;
  // An assertion about loaded data is taken to hold, or all that follows would be in doubt.
  if (guard->Has(kAlwaysUnknown) && block.targets.size() == 1 && block.next != kNoBlock) {
    if (blocks[block.next].only_aborts) guard = algebra_.True();
    if (blocks[block.targets[0]].only_aborts) guard = algebra_.False();
  }
  Expr rest = algebra_.And(state.path, guard);
  for (size_t i = 0; i + 1 < block.targets.size(); ++i) {
    const Expr index = Execution{block.steps.back(), threads, frame_, device_}.Value(0, kU32);
    const Expr chosen = algebra_.AtMost(index, algebra_.Constant(i));
    Send(block.targets[i], state, algebra_.And(rest, chosen), arrivals);
    rest = algebra_.And(rest, algebra_.Not(chosen));
  }
  Send(block.targets.back(), state, rest, arrivals);
  Send(block.next, state, algebra_.And(state.path, algebra_.Not(guard)), arrivals);
}

void Walker::Send(uint32_t block, const State& from, Expr path, Arrivals& arrivals) {
  if (block == kNoBlock || path == algebra_.False()) return;
  State state = {.path = path, .waited = from.waited, .cells = from.cells};
  algebra_.Charge(state.cells.size());
  const std::vector<uint32_t>& live = frame_.program().blocks[block].live;
  state.registers.reserve(live.size());
  for (const uint32_t index : live) state.registers.push_back(frame_.held(index));
  Arrive(block, std::move(state), arrivals);
}

void Walker::Arrive(uint32_t block, State state, Arrivals& arrivals) {
  if (state.path == algebra_.False()) return;
  const auto [entry, is_first] = arrivals.try_emplace(block, std::move(state));
  if (is_first) return;
  // NOLINTBEGIN(bugprone-use-after-move): try_emplace moves only what it inserts.
  State& merged = entry->second;
  merged.path = algebra_.Or(merged.path, state.path);
  const Expr newcomers = algebra_.Assuming(state.path, merged.path);
  merged.waited = algebra_.Choose(newcomers, state.waited, merged.waited);
  const std::vector<uint32_t>& live = frame_.program().blocks[block].live;
  for (size_t i = 0; i < live.size() && !device_.budget.spent(); ++i) {
    merged.registers[i] =
        frame_.Choose(live[i], newcomers, state.registers[i], merged.registers[i]);
  }
  MergeCells(algebra_, merged.cells, state.cells, newcomers);
  // NOLINTEND(bugprone-use-after-move)
}

}  // namespace racecheck::footprint
