#include "ptx/execute/instructions/watching.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <span>

#include "ptx/execute/instructions/families.h"
#include "ptx/execute/instructions/places.h"
#include "ptx/execute/races/monitor.h"

namespace racecheck::execute {
namespace {

bool MayRace(ptx::Space space) {
  return space != ptx::Space::kLocal && space != ptx::Space::kParam;
}

// Whether all that becomes of a load's value is the choice of one branch, soon after it:
//
//   ld.acquire.gpu.u32 %r1, [flag];  setp.lt.u32 %p1, %r1, %r9;  @%p1 bra again;
bool DecidesOneBranch(const Decoder& d) {
  constexpr size_t kMostInstructions = 12;
  constexpr std::string_view kPure[] = {"add", "and", "cvt", "mov", "not",  "or",
                                        "shl", "shr", "sub", "xor", "selp", "setp"};
  const std::span all(d.routine().function.instructions);
  const std::span rest = all.subspan(&d.instruction() - all.data() + 1);
  std::map<uint32_t, uint32_t> reads;  // Of the registers that depend on the value.
  const auto taint = [&](uint32_t index) { reads.try_emplace(index); };
  ForEachRegister(d.operand(0), taint);
  for (const ptx::Instruction& next : rest.first(std::min(rest.size(), kMostInstructions))) {
    if (next.opcode == "bra" && reads.contains(next.guard)) {
      ++reads[next.guard];
      return std::ranges::all_of(reads, [&](const auto& entry) {
        return entry.second == d.routine().registers.reads[entry.first];
      });
    }
    if (next.guard >= 0 || std::ranges::count(kPure, next.opcode) == 0 || next.operands.empty())
      break;
    bool depends = false;
    for (const ptx::Operand& source : std::span(next.operands).subspan(1)) {
      ForEachRegister(source, [&](uint32_t index) {
        if (!reads.contains(index)) return;
        ++reads[index];
        depends = true;
      });
    }
    if (depends) ForEachRegister(next.operands.front(), taint);
  }
  return false;
}

// Whether a load is in a loop that only waits: one that keeps its address, and stores nothing.
bool IsInWaitingLoop(const Decoder& d) {
  constexpr size_t kMostInstructions = 64;
  const std::span all(d.routine().function.instructions);
  const size_t load = &d.instruction() - all.data();
  std::set<uint32_t> address;
  ForEachRegister(d.operand(1), [&](uint32_t index) { address.insert(index); });
  const auto does_work = [&](const ptx::Instruction& each) {
    bool works = each.opcode == "st" || each.opcode == "atom" || each.opcode == "red";
    if (each.operands.empty()) return works;
    ForEachRegister(each.operands.front(),
                    [&](uint32_t index) { works |= address.contains(index); });
    return works;
  };
  for (size_t last = load + 1; last < std::min(all.size(), load + kMostInstructions); ++last) {
    if (all[last].opcode != "bra" || all[last].operands.empty()) continue;
    const size_t first = all[last].operands.front().index;
    if (first <= load) return std::ranges::none_of(all.subspan(first, last - first), does_work);
  }
  return false;
}

const Op* WatchWrite(Warp& warp, const Op* op) {
  WatchPlaces(warp, op);
  return op + 1;
}

const Op* BeginStrong(Warp& warp, const Op* op) {
  std::array<uint64_t, kLanes> addresses;
  ForEachLane(warp.places.global_lanes, [&](int lane) {
    addresses[lane] = AddressOfLane(warp, op->details<Pointer>(), lane);
  });
  warp.monitor.BeginStrong(warp, op, addresses);
  return op + 1;
}

template <bool kIsInWaitingLoop>
const Op* EndStrong(Warp& warp, const Op* op) {
  warp.monitor.EndStrong(warp, op, {kIsInWaitingLoop});
  return op + 1;
}

// The value is in slot 0, and decides one branch.
template <typename Lane>
const Op* EndWait(Warp& warp, const Op* op) {
  const auto branches_with = [&](int lane, Lane value) {
    return warp.Tentatively([&] {
      warp.At<Lane>(op->slots[0])[lane] = value;
      const Op* next = op + 1;
      while (!IsConditionalJump(*next)) next = next->run(warp, next);
      return warp.Predicate(next->slots[0]) >> lane & 1;
    });
  };
  const auto leads_alike = [&](int lane, uint64_t value) {
    return branches_with(lane, value) == branches_with(lane, warp.At<Lane>(op->slots[0])[lane]);
  };
  warp.monitor.EndStrong(warp, op, {.leads_alike = leads_alike});
  return op + 1;
}

}  // namespace

[[gnu::noinline]] void WatchPlaces(Warp& warp, const Op* op) {
  Places& places = warp.places;
  const bool is_contiguous = places.pattern == Places::Pattern::kContiguous;
  Touch touch = {op, op->kind, op->size, places.global_lanes, places.addresses, is_contiguous};
  if (places.pattern == Places::Pattern::kUniform) touch.lanes &= -touch.lanes;
  if (touch.lanes != 0) warp.monitor.TouchGlobal(warp, touch);
  if (places.shared_lanes == 0) return;
  std::array<uint64_t, kLanes> addresses = places.addresses;
  const uint64_t first = addresses[std::countr_zero(places.shared_lanes)];
  ForEachLane(~places.shared_lanes, [&](int lane) { addresses[lane] = first; });
  warp.monitor.TouchShared(warp,
                           {op, op->kind, op->size, places.shared_lanes, addresses, is_contiguous},
                           warp.program.access_kinds[op->kind].mode != AccessKind::Mode::kRead);
}

void EmitBeginStrong(Decoder& d, const Pointer& pointer, uint32_t size, const AccessKind& kind) {
  if (!MayRace(pointer.space)) return;
  Op& op = d.Emit(BeginStrong);
  op.size = size;
  op.kind = d.IndexOf(kind);
  op.more = d.Keep(pointer);
}

void EmitWatch(Decoder& d, ptx::Space space, uint32_t size, const AccessKind& kind,
               std::optional<Slot> loaded) {
  if (!MayRace(space) || (!kind.is_strong() && kind.mode == AccessKind::Mode::kRead)) return;
  Handler handler = kind.is_strong() ? EndStrong<false> : WatchWrite;
  if (d.instruction().opcode == "ld" && IsInWaitingLoop(d)) handler = EndStrong<true>;
  if (loaded && DecidesOneBranch(d)) handler = size == 8 ? EndWait<uint64_t> : EndWait<uint32_t>;
  Op& op = d.Emit(handler, {loaded.value_or(Slot())});
  op.size = size;
  op.kind = d.IndexOf(kind);
}

}  // namespace racecheck::execute
