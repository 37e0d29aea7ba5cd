// Blocks run one after another. In a block, each thread runs until it must meet others; then the
// warps that are complete go on, or failing that the block's barrier opens.
#include "tests/footprint/reference/reference.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "tests/footprint/reference/arithmetic.h"
#include "tests/footprint/reference/program.h"
#include "tests/footprint/reference/storage.h"

namespace racecheck::reference {
namespace {

constexpr uint32_t kLanes = 32;
constexpr size_t kMaxCallDepth = 200;

void Move(const Step& step, Thread& thread) {
  const uint32_t source_bits = step.type.bits / step.sources.size();
  const uint32_t result_bits = step.type.bits / step.results.size();
  unsigned __int128 value = 0;
  for (size_t i = step.sources.size(); i-- > 0;) {
    value =
        value << std::min(source_bits, 64U) | Truncate(thread.Get(step.sources[i]), source_bits);
  }
  for (size_t i = 0; i < step.results.size(); ++i) {
    thread.Set(step.results[i], value >> (i * result_bits));
  }
}

void SetFromComparison(const Step& step, const Values& in, Thread& thread) {
  const bool holds = Compare(step, in[0], in[1]);
  const bool other = (in[2] & 1) != 0;
  for (size_t i = 0; i < step.results.size(); ++i) {
    bool value = holds == (i == 0);
    if (step.Has(kWithAnd)) value = value && other;
    if (step.Has(kWithOr)) value = value || other;
    if (step.Has(kWithXor)) value = value != other;
    const bool real = step.op == Op::kSet && step.type.kind == 'f';
    const uint64_t truth = real ? FloatBits(1, step.type) : UINT64_MAX;
    thread.Set(step.results[i], value ? truth : 0);
  }
}

Values Inputs(const Step& step, const Thread& thread) {
  Values in = {};
  for (size_t i = 0; i < std::min(in.size(), step.sources.size()); ++i) {
    in[i] = thread.Get(step.sources[i]);
  }
  return in;
}

// The lane that a shuffle reads, if it is in range.
std::optional<int> ShuffleSource(const Step& step, int lane, const Values& in) {
  const int b = static_cast<int>(in[1] % kLanes);
  const int segment = static_cast<int>((in[2] >> 8) % kLanes);
  const int limit = (lane & segment) | (static_cast<int>(in[2] % kLanes) & ~segment);
  if (Names(*step.text, "up")) return lane - b >= limit ? std::optional(lane - b) : std::nullopt;
  int source = (lane & segment) | (b & ~segment);
  if (Names(*step.text, "down")) source = lane + b;
  if (Names(*step.text, "bfly")) source = lane ^ b;
  return source <= limit ? std::optional(source) : std::nullopt;
}

// Runs one instruction for the lanes in `group`, which all stand at it.
void RunTogether(const Step& step, uint32_t group, std::span<Thread> warp) {
  std::array<Values, kLanes> in = {};
  uint32_t ballot = 0;
  for (uint32_t rest = group; rest != 0; rest &= rest - 1) {
    const int lane = std::countr_zero(rest);
    in[lane] = Inputs(step, warp[lane]);
    ballot |= (in[lane][0] & 1) << lane;
  }
  const ptx::Instruction& text = *step.text;
  for (uint32_t rest = group; rest != 0; rest &= rest - 1) {
    const int lane = std::countr_zero(rest);
    std::array<uint64_t, 2> out = {group, 0};
    if (text.opcode == "shfl") {
      const std::optional<int> source = ShuffleSource(step, lane, in[lane]);
      out = {in[source.value_or(lane)][0], source.has_value()};
    } else if (text.opcode == "elect") {
      out = {static_cast<uint64_t>(std::countr_zero(group)), rest == group};
    } else if (Names(text, "ballot")) {
      out[0] = ballot;
    } else if (text.opcode == "vote") {
      out[0] = static_cast<uint64_t>(Names(text, "any")
                                         ? ballot != 0
                                         : ballot == group || (Names(text, "uni") && ballot == 0));
    }
    for (size_t i = 0; i < step.results.size(); ++i) warp[lane].Set(step.results[i], out[i]);
    warp[lane].blocked_at = nullptr;
  }
}

// Of lanes that stand at different instructions, those furthest behind go first.
bool ReleaseWarp(std::span<Thread> warp) {
  const Step* earliest = nullptr;
  for (const Thread& thread : warp) {
    const Step* step = thread.blocked_at;
    if (step != nullptr && step->op == Op::kWarp && (earliest == nullptr || step < earliest)) {
      earliest = step;
    }
  }
  if (earliest == nullptr) return false;
  uint32_t group = 0;
  for (size_t lane = 0; lane < warp.size(); ++lane) {
    if (warp[lane].blocked_at == earliest) group |= 1U << lane;
  }
  RunTogether(*earliest, group, warp);
  return true;
}

bool ReleaseBarrier(std::span<Thread> block) {
  uint64_t waiting = 0;
  uint64_t agreeing = 0;
  for (const Thread& thread : block) {
    if (thread.blocked_at == nullptr) continue;
    ++waiting;
    if (!thread.blocked_at->results.empty()) {
      agreeing += thread.Get(thread.blocked_at->sources.back()) & 1;
    }
  }
  for (Thread& thread : block) {
    const Step* step = std::exchange(thread.blocked_at, nullptr);
    if (step == nullptr || step->results.empty()) continue;
    const bool holds = step->Has(kWithAnd) ? agreeing == waiting : agreeing != 0;
    thread.Set(step->results[0],
               Names(*step->text, "popc") ? agreeing : static_cast<uint64_t>(holds));
  }
  return waiting != 0;
}

class Machine {
 public:
  Machine(const Program& program, Storage& storage, uint64_t max_steps)
      : program_(program), storage_(storage), steps_left_(max_steps) {}

  void RunBlock(const std::array<uint32_t, 3>& ids, const std::array<uint32_t, 3>& size) {
    std::vector<Thread> block(size_t{size[0]} * size[1] * size[2]);
    for (uint32_t i = 0; i < block.size(); ++i) {
      block[i].ids = {i % size[0], i / size[0] % size[1], i / size[0] / size[1], i % kLanes,
                      i / kLanes,  (1U << i % kLanes) - 1};
      block[i].block_ids = ids;
      block[i].number = threads_++;
      Enter(program_.kernel(), block[i]);
    }
    do {
      for (size_t first = 0; first < block.size(); first += kLanes) {
        const auto warp =
            std::span(block).subspan(first, std::min<size_t>(kLanes, block.size() - first));
        do {
          for (Thread& thread : warp) Run(thread);
        } while (ReleaseWarp(warp));
      }
    } while (ReleaseBarrier(block));
  }

 private:
  static void Enter(const Routine& routine, Thread& thread) {
    if (thread.frames.size() == kMaxCallDepth) throw Stop{absl::OutOfRangeError("it recurses")};
    const uint64_t offset = (thread.stack.size() + 255) / 256 * 256;
    thread.stack.resize(offset + routine.frame_bytes);
    thread.frames.push_back(
        {&routine, 0, offset, std::vector<uint64_t>(routine.function.registers.size() + 1)});
  }

  // Copies the arguments or the results between a call and the frame of its callee.
  void Pass(const Step& call, const Frame& callee, bool results, Thread& thread) {
    const ptx::Function& function = callee.routine->function;
    const size_t end = results ? function.result_count : call.sources.size();
    for (size_t i = results ? 0 : function.result_count; i < end; ++i) {
      const uint64_t size = function.variables[i].size;
      char* outside = storage_.OnChip(thread, thread.Get(call.sources[i]), size);
      if (outside == nullptr) throw Stop{absl::UnimplementedError("arguments in registers")};
      char* inside = &thread.stack[callee.stack_offset + callee.routine->addresses[i].value];
      std::memcpy(results ? outside : inside, results ? inside : outside, size);
    }
  }

  static Frame Pop(Thread& thread) {
    Frame frame = std::move(thread.frames.back());
    thread.frames.pop_back();
    return frame;
  }

  void Call(const Step& step, Thread& thread) {
    Enter(*step.callee, thread);
    Frame callee = Pop(thread);
    Pass(step, callee, /*results=*/false, thread);
    thread.frames.push_back(std::move(callee));
  }

  void Return(Thread& thread) {
    const Frame callee = Pop(thread);
    if (thread.frames.empty()) return;
    const Frame& caller = thread.frames.back();
    Pass(caller.routine->steps[caller.next - 1], callee, /*results=*/true, thread);
    thread.stack.resize(callee.stack_offset);
  }

  void Run(Thread& thread) {
    while (!thread.frames.empty() && thread.blocked_at == nullptr) {
      if (steps_left_-- == 0) throw Stop{absl::OutOfRangeError("it takes too many steps")};
      Frame& frame = thread.frames.back();
      if (frame.next == frame.routine->steps.size()) {
        Return(thread);
        continue;
      }
      const Step& step = frame.routine->steps[frame.next++];
      const int32_t guard = step.text->guard;
      if (guard < 0 || ((frame.registers[guard] & 1) != 0) != step.text->guard_negated) {
        Execute(step, thread);
      }
    }
  }

  void Execute(const Step& step, Thread& thread) {
    if (step.op < Op::kMov) return thread.Set(step.results[0], Compute(step, Inputs(step, thread)));
    if (step.op >= Op::kLoad && step.op <= Op::kMatrix) return storage_.Execute(step, thread);
    switch (step.op) {
      case Op::kMov:
        return Move(step, thread);
      case Op::kSetp:
      case Op::kSet:
        return SetFromComparison(step, Inputs(step, thread), thread);
      case Op::kCarry:
        return thread.Set(step.results[0], WithCarry(step, Inputs(step, thread), thread.carry));
      case Op::kData:
      case Op::kTrue:
      case Op::kNothing:
        for (const uint32_t result : step.results) thread.Set(result, step.op == Op::kTrue ? 1 : 0);
        return;
      case Op::kBranch:
        thread.frames.back().next = step.sources[0].value;
        return;
      case Op::kIndexedBranch:
        thread.frames.back().next =
            step.sources.at(1 + Truncate(thread.Get(step.sources[0]), 32)).value;
        return;
      case Op::kCall:
        return Call(step, thread);
      case Op::kReturn:
        return Return(thread);
      case Op::kExit:
        return thread.frames.clear();
      case Op::kTrap:
        throw Stop{absl::OutOfRangeError("it traps")};
      case Op::kGridWait:
        thread.has_waited = true;
        return;
      case Op::kBarrier:
      case Op::kWarp:
        thread.blocked_at = &step;
        return;
      default:
        throw Stop{absl::UnimplementedError(std::string(step.text->mnemonic))};
    }
  }

  const Program& program_;
  Storage& storage_;
  uint64_t steps_left_;
  uint64_t threads_ = 0;
};

}  // namespace

absl::StatusOr<Touched> RunEveryThread(std::span<const ptx::Module> modules,
                                       const footprint::Launch& launch,
                                       const footprint::Memory& memory, const Options& options) {
  try {
    const Program program(modules, launch, memory);
    Storage storage(program.arguments(), memory, options);
    Machine machine(program, storage, options.max_steps);
    for (uint32_t z = 0; z < launch.grid[2]; ++z) {
      for (uint32_t y = 0; y < launch.grid[1]; ++y) {
        for (uint32_t x = 0; x < launch.grid[0]; ++x) machine.RunBlock({x, y, z}, launch.block);
      }
    }
    return std::move(storage.touched());
  } catch (const Stop& stop) {
    return stop.status;
  }
}

}  // namespace racecheck::reference
