#include "ptx/execute/instructions/watching.h"

#include <algorithm>
#include <bit>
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

// Whether a load is in a loop that only waits: one that keeps its address, and stores nothing.
bool IsInWaitingLoop(const Decoder& d) {
  constexpr size_t kMostInstructions = 64;
  const std::span all(d.routine().function.instructions);
  const size_t load = d.index();
  std::set<uint32_t> address;
  ForEachRegister(d.operand(1), [&](uint32_t index) { address.insert(index); });
  const auto does_work = [&](const ptx::Instruction& each) {
    const bool stores = each.opcode == "st" || each.opcode == "atom" || each.opcode == "red";
    bool works = stores && &each != &all[load];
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

// How the value of a load is compared. See Purposes::ComparisonsOf.
struct Comparisons {
  struct Step {
    uint32_t instruction = 0;
    std::optional<Slot> verdict;
  };

  // A bit for each.
  uint64_t VerdictsOf(Warp& warp, int lane) const {
    uint64_t verdicts = 0;
    for (const auto& [instruction, verdict] : steps) {
      const Op* const end = &warp.program.ops[frame->starts[instruction + 1]];
      for (const Op* op = &warp.program.ops[frame->starts[instruction]]; op < end;) {
        op = op->run(warp, op);
      }
      if (verdict) verdicts = verdicts << 1 | (warp.Predicate(*verdict) >> lane & 1);
    }
    return verdicts;
  }

  const Frame* frame = nullptr;
  std::vector<Step> steps;
};

// The value is in slot 0, and is only compared.
template <typename Lane>
const Op* EndWait(Warp& warp, const Op* op) {
  const auto verdicts_with = [&](int lane, Lane value) {
    return warp.Tentatively([&] {
      warp.At<Lane>(op->slots[0])[lane] = value;
      return op->details<Comparisons>().VerdictsOf(warp, lane);
    });
  };
  const auto leads_alike = [&](int lane, uint64_t value) {
    return verdicts_with(lane, value) == verdicts_with(lane, warp.At<Lane>(op->slots[0])[lane]);
  };
  warp.monitor.EndStrong(warp, op, {.leads_alike = leads_alike});
  return op + 1;
}

Comparisons ComparisonsOf(const Decoder& d) {
  Comparisons found = {d.routine().frame.get()};
  for (const auto& [instruction, verdict] : d.purposes->ComparisonsOf(d.index())) {
    found.steps.push_back({instruction});
    if (verdict) found.steps.back().verdict = d.routine().registers.by_index[*verdict].slot;
  }
  return found;
}

}  // namespace

[[gnu::noinline]] void WatchPlaces(Warp& warp, const Op* op) {
  Places& places = warp.places;
  const bool is_contiguous = places.pattern == Places::Pattern::kContiguous;
  Touch touch = {op, op->kind, op->size, places.global_lanes, places.addresses, is_contiguous};
  if (places.pattern == Places::Pattern::kUniform) touch.lanes &= -touch.lanes;
  if (touch.lanes != 0) warp.monitor.TouchGlobal(warp, touch);
  if (places.shared_lanes == 0) return;
  const auto touch_shared = [&](const std::array<uint64_t, kLanes>& addresses) {
    warp.monitor.TouchShared(
        warp, {op, op->kind, op->size, places.shared_lanes, addresses, is_contiguous},
        warp.program.access_kinds[op->kind].mode != AccessKind::Mode::kRead);
  };
  if (places.shared_lanes == kAllLanes) return touch_shared(places.addresses);
  std::array<uint64_t, kLanes> addresses = places.addresses;
  const uint64_t first = addresses[std::countr_zero(places.shared_lanes)];
  ForEachLane(~places.shared_lanes, [&](int lane) { addresses[lane] = first; });
  touch_shared(addresses);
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
  const bool is_load = d.instruction().opcode == "ld";
  if (is_load && IsInWaitingLoop(d)) handler = EndStrong<true>;
  const void* comparisons = nullptr;
  // A result that is widened gets to its register only after this op.
  if (loaded && d.operand(0).kind == ptx::Operand::Kind::kRegister &&
      *loaded == d.routine().registers.by_index[d.operand(0).index].slot) {
    Comparisons found = ComparisonsOf(d);
    if (!found.steps.empty()) comparisons = d.Keep(std::move(found));
  }
  if (comparisons != nullptr) handler = size == 8 ? EndWait<uint64_t> : EndWait<uint32_t>;
  if (is_load || comparisons != nullptr) d.program.has_waiting_loops |= IsInWaitingLoop(d);
  Op& op = d.Emit(handler, {loaded.value_or(Slot())});
  op.more = comparisons;
  op.size = size;
  op.kind = d.IndexOf(kind);
}

}  // namespace racecheck::execute
