// Branches, and instructions that do nothing here.
#include <atomic>

#include "ptx/execute/instructions/families.h"
#include "ptx/execute/races/monitor.h"

namespace racecheck::execute {
namespace {

template <bool kIfTrue>
const Op* JumpIf(Warp& warp, const Op* op) {
  const Mask holds = warp.Predicate(op->slots[0]);
  const Mask taken = warp.active & (kIfTrue ? holds : ~holds);
  const Op* next = warp.Branch(taken, op + op->immediate, op + 1);
  return next > op ? next : warp.Repeat(next, 1 - op->immediate);
}

const Op* Jump(Warp& warp, const Op* op) {
  return op->immediate > 0 ? op + op->immediate
                           : warp.Repeat(op + op->immediate, 1 - op->immediate);
}

// A jump for each of its `size` labels follows it.
const Op* JumpByIndex(Warp& warp, const Op* op) {
  std::array<const Op*, kLanes> targets;
  ForEachLane(warp.active, [&](int lane) {
    const uint32_t index = warp.At<uint32_t>(op->slots[0])[lane];
    if (index >= op->size)
      warp.Fail(Ending::kTrapped, "a thread branched out of its table", op, lane);
    const Op* jump = op + 1 + index;
    targets[lane] = jump + jump->immediate;
  });
  return warp.Scatter(targets);
}

const Op* Exit(Warp& warp, const Op* op) { return warp.Exit(op); }

const Op* Trap(Warp& warp, const Op* op) {
  warp.Fail(Ending::kTrapped, "a thread trapped", op, std::countr_zero(warp.active));
}

// Each access is made when its op runs, so only other processes' cores need the host's fence.
const Op* Fence(Warp& warp, const Op* op) {
  const AccessKind& kind = op->details<AccessKind>();
  if (kind.scope == Scope::kSystem) std::atomic_thread_fence(std::memory_order_seq_cst);
  warp.monitor.Fence(warp, kind);
  return op + 1;
}

const Op* Sleep(Warp& warp, const Op* op) {
  warp.Sleep(warp.At<uint32_t>(op->slots[0])[std::countr_zero(warp.active)]);
  return op + 1;
}

// One that is no predicate is always false.
Slot GuardOf(Decoder& d) {
  const auto [slot, lane_bits] = d.routine().registers.by_index[d.instruction().guard];
  return lane_bits == 1 ? slot : d.Constant(0, 1);
}

void EmitJump(Decoder& d, Handler handler, Slot guard, const ptx::Operand& label) {
  d.Require(label.kind == ptx::Operand::Kind::kLabel);
  d.branches.push_back(d.program.ops.size());
  d.Emit(handler, {guard}, label.index);
}

void DecodeBranch(Decoder& d) {
  d.Take("uni");
  if (d.instruction().guard < 0) return EmitJump(d, Jump, {}, d.operand(0));
  EmitJump(d, d.instruction().guard_negated ? JumpIf<false> : JumpIf<true>, GuardOf(d),
           d.operand(0));
}

void DecodeIndexedBranch(Decoder& d) {
  d.Take("uni");
  d.Require(d.Take("idx"));
  d.Emit(JumpByIndex, {d.In(0, 32)}).size = d.operand(1).elements.size();
  for (const ptx::Operand& label : d.operand(1).elements) EmitJump(d, Jump, {}, label);
}

// A fence between proxies, or for the set-up of mbarriers, orders no two threads.
void DecodeFence(Decoder& d) {
  AccessKind kind;
  if (d.Take("sc") || !d.TakeOrder(kind)) kind.acquires = kind.releases = true;
  const bool is_general = d.TakeScope(kind) && d.TakeOneOf({"proxy", "mbarrier_init"}).empty();
  while (!d.TakeOneOf({"proxy", "async", "async::generic", "alias", "tensormap::generic", "global",
                       "shared::cta", "shared::cluster", "sync_restrict::shared::cta",
                       "sync_restrict::shared::cluster"})
              .empty()) {
  }
  if (!is_general) return;
  d.program.has_fences = true;
  d.Emit(Fence).more = d.Keep(kind);
}

// A launch starts only once those before it have ended.
void DecodeDependency(Decoder& d) {
  d.Require(!d.TakeOneOf({"wait", "launch_dependents"}).empty());
  d.program.has_dependency_instructions = true;
}

void DecodeHint(Decoder& d) {
  while (!d.TakeStartingWith("").empty()) continue;
}

constexpr Row kRows[] = {
    {"bra", DecodeBranch},
    {"brx", DecodeIndexedBranch},
    {"exit", [](Decoder& d) { d.Emit(Exit); }},
    {"trap", [](Decoder& d) { d.Emit(Trap); }},
    {"brkpt", [](Decoder& d) { d.Emit(Trap); }},
    {"fence", DecodeFence},
    {"membar", DecodeFence},
    {"griddepcontrol", DecodeDependency},
    {"nanosleep", [](Decoder& d) { d.Emit(Sleep, {d.In(0, BitsOfType(d.TakeOneOf({"u32"})))}); }},
    // These steer only caches, registers and profilers.
    {"prefetch", DecodeHint},
    {"prefetchu", DecodeHint},
    {"applypriority", DecodeHint},
    {"createpolicy", DecodeHint},
    {"setmaxnreg", DecodeHint},
    {"pmevent", DecodeHint},
};

}  // namespace

void EmitSkip(Decoder& d) {
  d.Emit(d.instruction().guard_negated ? JumpIf<true> : JumpIf<false>, {GuardOf(d)});
}

std::span<const Row> ControlInstructions() { return kRows; }

}  // namespace racecheck::execute
