#include "tests/execute/races/emit.h"

#include <array>

namespace racecheck::litmus {
namespace {

using Kind = Op::Kind;
using std::to_string;

std::string Qualifiers(const Op& op) {
  if (op.strength == Op::Strength::kPlain) return "";
  if (op.strength == Op::Strength::kVolatile) return ".volatile";
  constexpr std::array kOrders = {".relaxed", ".acquire", ".release", ".acq_rel"};
  constexpr std::array kScopes = {".cta", ".cluster", ".gpu", ".sys"};
  const std::string order = kOrders[(op.acquires ? 1 : 0) + (op.releases ? 2 : 0)];
  const std::string scope = kScopes[static_cast<int>(op.scope)];
  if (!op.reads() || !op.writes() || op.spelling < 3) return order + scope;
  // An atomic may leave out its defaults.
  return (order == ".relaxed" ? "" : order) + (scope == ".gpu" ? "" : scope);
}

std::string Fence(const Op& op) {
  if (op.acquires != op.releases || op.spelling < 2) return "fence" + Qualifiers(op);
  constexpr std::array kSequential = {"fence.sc.cta", "fence.sc.cluster", "fence.sc.gpu",
                                      "fence.sc.sys"};
  constexpr std::array kOld = {"membar.cta", "fence.cluster", "membar.gl", "membar.sys"};
  return (op.spelling < 4 ? kSequential : kOld)[static_cast<int>(op.scope)];
}

bool IsGeneric(const Op& op) { return op.spelling % 3 == 0; }

bool IsRemote(const Litmus& litmus, const Op& op) {
  const int home = litmus.homes[op.word];
  return home != Litmus::kGlobal && home != litmus.BlockOf(op.warp);
}

std::string Space(const Litmus& litmus, const Op& op) {
  if (IsGeneric(op)) return "";
  if (litmus.homes[op.word] == Litmus::kGlobal) return ".global";
  return IsRemote(litmus, op) ? ".shared::cluster" : ".shared";
}

// It sets the register `at`.
std::string Address(const Litmus& litmus, const Op& op) {
  const int home = litmus.homes[op.word];
  const std::string base = home == Litmus::kGlobal ? "words" : IsGeneric(op) ? "generic" : "near";
  std::string sum = "add.u64 at, " + base + ", " + to_string(4 * op.word * litmus.lanes) + ";";
  if (!IsRemote(litmus, op)) return sum;
  return sum + "mapa" + Space(litmus, op) + ".u64 at, at, " +
         to_string(home % litmus.blocks_per_cluster) + ";";
}

std::string Instruction(const Litmus& litmus, const Op& op) {
  const std::string how = op.is_access() ? Qualifiers(op) + Space(litmus, op) : "";
  const std::string value = to_string(op.value);
  switch (op.kind) {
    case Kind::kLoad:
    case Kind::kSpin:
      return "ld" + how + ".u32 seen, [at];";
    case Kind::kStore:
      return "st" + how + ".u32 [at], " + value + ";";
    case Kind::kExchange:
      return "atom" + how + ".exch.b32 seen, [at], " + value + ";";
    case Kind::kAdd:
      return "atom" + how + ".add.u32 seen, [at], " + value + ";";
    case Kind::kReduce:
      return "red" + how + ".add.u32 [at], " + value + ";";
    case Kind::kFence:
      return Fence(op) + ";";
    case Kind::kBlockBarrier:
      return "barrier.sync 0;";
    case Kind::kEnd:
      return "exit;";
    case Kind::kNamedArrive:
      return "barrier.arrive " + to_string(op.meeting) + ", 64;";
    case Kind::kNamedSync:
      return "barrier.sync " + to_string(op.meeting) + ", 64;";
    case Kind::kClusterArrive:
      return "barrier.cluster.arrive;";
    case Kind::kClusterWait:
      return "barrier.cluster.wait;";
  }
  return "";
}

// The usual spin loop keeps nothing of what it reads, and the interpreter treats it apart. Half of
// them are such, where only one value can end the wait and the earlier ones add no order or race.
bool IsBareSpin(const Litmus& litmus, const Op& spin) {
  if (spin.kind != Kind::kSpin || spin.spelling % 2 == 0) return false;
  uint32_t writes = 0;
  bool are_all_wide = spin.scope >= Scope::kDevice;
  for (const Op& op : litmus.ops) {
    if (!op.writes() || op.word != spin.word) continue;
    ++writes;
    are_all_wide = are_all_wide && op.is_strong() && op.scope >= Scope::kDevice;
  }
  return writes == spin.value && (writes == 1 || are_all_wide);
}

std::string Code(const Litmus& litmus, size_t index) {
  const Op& op = litmus.ops[index];
  std::string code = ".loc 1 " + to_string(index + 1) + " 0\n";
  if (op.is_access()) code += Address(litmus, op);
  const std::string slot = to_string(4 * kSlotsPerOp * index);
  if (op.kind != Kind::kSpin) {
    if (!op.reads() || op.kind == Kind::kReduce) return code + Instruction(litmus, op);
    // With a register of its own, its value is plainly only data.
    return code + "{ .reg .b32 seen;" + Instruction(litmus, op) + "st.global.u32 [slots + " + slot +
           "], seen; }";
  }
  const std::string label = "SPIN" + to_string(index);
  const std::string bound = to_string(op.value);
  if (IsBareSpin(litmus, op)) {
    // The last value of the word is the sum of all that was written.
    uint32_t last = 0;
    for (const Op& other : litmus.ops) {
      if (other.writes() && other.word == op.word) last += other.value;
    }
    // It has registers of its own, so that nothing else reads them.
    return code + "{ .reg .b32 seen, count; .reg .pred p;" + label + ": " +
           Instruction(litmus, op) + "and.b32 count, seen, 255; setp.lt.u32 p, count, " + bound +
           "; @p bra " + label + "; } st.global.u32 [slots + " + slot + "], " + to_string(last) +
           ";";
  }
  code += label + ": " + Instruction(litmus, op);
  // Each count has a slot, since the reads that do not end the loop can race and acquire too.
  return code + "and.b32 count, seen, 255; min.u32 count, count, " + bound +
         "; mad.wide.u32 slot, count, 4, slots; st.global.u32 [slot + " + slot +
         "], seen; setp.lt.u32 p, count, " + bound + "; @p bra " + label + ";";
}

}  // namespace

std::string Emit(const Litmus& litmus) {
  // A block's shared memory may be used by others only while it runs.
  const std::string meet =
      litmus.blocks_per_cluster > 1 ? "barrier.cluster.arrive; barrier.cluster.wait;" : "";
  std::string text = R"(.file 1 "litmus"
    .entry k(.param .u64 words_, .param .u64 slots_) {
      .reg .pred p; .reg .b32 lane, warp, seen, count;
      .reg .b64 words, near, generic, at, slots, slot;
      .shared .u32 cells[)" +
                     to_string(litmus.homes.size() * litmus.lanes) + R"(];
      mov.u32 lane, %laneid;
      ld.param.u64 slots, [slots_];
      ld.param.u64 words, [words_]; mad.wide.u32 words, lane, 4, words;
      mov.u64 near, cells; mad.wide.u32 near, lane, 4, near; cvta.shared.u64 generic, near;
      mov.u32 warp, %tid.x; shr.u32 warp, warp, 5; mov.u32 count, %ctaid.x;
      mad.lo.u32 warp, count, )" +
                     to_string(litmus.warps_per_block) + ", warp; setp.ge.u32 p, lane, " +
                     to_string(litmus.lanes) + "; @p exit;" + meet;
  for (int warp = 0; warp < litmus.warps(); ++warp) {
    const std::string next = "AFTER" + to_string(warp);
    text += "\nsetp.ne.u32 p, warp, " + to_string(warp) + "; @p bra " + next + ";\n";
    for (size_t index = 0; index < litmus.ops.size(); ++index) {
      if (litmus.ops[index].warp == warp) text += Code(litmus, index) + "\n";
    }
    text.append(meet).append("exit; ").append(next).append(":");
  }
  return text + "exit; }";
}

Readings ReadingsFrom(const Litmus& litmus, std::span<const uint32_t> slots) {
  Readings readings(litmus.ops.size());
  for (size_t slot = 0; slot < slots.size(); ++slot) {
    if (slots[slot] != kEmptySlot) readings[slot / kSlotsPerOp].push_back(slots[slot]);
  }
  return readings;
}

std::string Describe(const Litmus& litmus, const Readings& readings) {
  std::string text = to_string(litmus.blocks_per_cluster) + " blocks a cluster, " +
                     to_string(litmus.lanes) + " lanes\n";
  for (size_t index = 0; index < litmus.ops.size(); ++index) {
    const Op& op = litmus.ops[index];
    text += "  " + to_string(index) + ": block " + to_string(litmus.BlockOf(op.warp)) + " warp " +
            to_string(op.warp % litmus.warps_per_block) + "  " + Instruction(litmus, op);
    if (op.is_access()) text += "  word " + to_string(op.word);
    if (op.is_access() && litmus.homes[op.word] != Litmus::kGlobal) text += " (shared)";
    if (op.kind == Kind::kSpin) text += IsBareSpin(litmus, op) ? ", bare loop" : ", loop";
    for (const uint32_t value : readings[index]) text += ", saw " + to_string(value);
    text += "\n";
  }
  return text;
}

}  // namespace racecheck::litmus
