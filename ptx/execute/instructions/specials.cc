// Special registers, such as %tid.
#include <algorithm>

#include "ptx/execute/cluster.h"
#include "ptx/execute/instructions/families.h"

namespace racecheck::execute {
namespace {

// Gives what all lanes read. `axis` is 0 for a register without one.
using Reader = uint64_t (*)(Warp& warp, int axis);

struct Special {
  std::string_view name;
  uint32_t bits;
  Reader read;
};

const Grid& GridOf(const Warp& warp) { return warp.block.cluster.grid; }

uint64_t Multiprocessor(Warp& warp, int /*axis*/) {
  const auto [x, y, z] = warp.block.id;
  const Grid& grid = GridOf(warp);
  return ((uint64_t{z} * grid.blocks[1] + y) * grid.blocks[0] + x) % grid.multiprocessors;
}

uint64_t Clock(Warp& warp, int /*axis*/) { return warp.ReadClock(); }

// clang-format off
constexpr Special kWithAxes[] = {
    {"%ntid", 32, [](Warp& w, int axis) -> uint64_t { return GridOf(w).block[axis]; }},
    {"%ctaid", 32, [](Warp& w, int axis) -> uint64_t { return w.block.id[axis]; }},
    {"%nctaid", 32, [](Warp& w, int axis) -> uint64_t { return GridOf(w).blocks[axis]; }},
    {"%clusterid", 32, [](Warp& w, int axis) -> uint64_t { return w.block.cluster.id[axis]; }},
    {"%nclusterid", 32, [](Warp& w, int axis) -> uint64_t { return GridOf(w).clusters[axis]; }},
    {"%cluster_ctaid", 32, [](Warp& w, int axis) -> uint64_t { return w.block.id[axis] % GridOf(w).cluster[axis]; }},
    {"%cluster_nctaid", 32, [](Warp& w, int axis) -> uint64_t { return GridOf(w).cluster[axis]; }},
};

constexpr Special kScalars[] = {
    {"%warpid", 32, [](Warp& w, int) -> uint64_t { return w.index; }},
    {"%nwarpid", 32, [](Warp&, int) -> uint64_t { return 64; }},
    {"%smid", 32, Multiprocessor},
    {"%nsmid", 32, [](Warp& w, int) -> uint64_t { return GridOf(w).multiprocessors; }},
    {"%cluster_ctarank", 32, [](Warp& w, int) -> uint64_t { return w.block.rank; }},
    {"%cluster_nctarank", 32, [](Warp& w, int) -> uint64_t { return Volume(GridOf(w).cluster); }},
    {"%is_explicit_cluster", 1, [](Warp& w, int) -> uint64_t { return GridOf(w).names_clusters; }},
    {"%dynamic_smem_size", 32, [](Warp& w, int) -> uint64_t { return GridOf(w).dynamic_shared_bytes; }},
    {"%total_smem_size", 32, [](Warp& w, int) -> uint64_t { return GridOf(w).shared_bytes; }},
    {"%clock", 32, Clock},
    {"%clock64", 64, Clock},
    {"%globaltimer", 64, Clock},
    {"%globaltimer_lo", 32, Clock},
    {"%clock_hi", 32, [](Warp& w, int) -> uint64_t { return w.ReadClock() >> 32; }},
    {"%globaltimer_hi", 32, [](Warp& w, int) -> uint64_t { return w.ReadClock() >> 32; }},
    // The header of cooperative groups finds the barrier of a grid through these.
    {"%envreg1", 32, [](Warp& w, int) -> uint64_t { return GridOf(w).workspace.begin >> 32; }},
    {"%envreg2", 32, [](Warp& w, int) -> uint64_t { return GridOf(w).workspace.begin; }},
    {"WARP_SZ", 32, [](Warp&, int) -> uint64_t { return kLanes; }},
};

struct OfLane {
  std::string_view name;
  Mask (*of)(uint32_t lane);
};

constexpr OfLane kOfLanes[] = {
    {"%laneid", [](uint32_t lane) { return lane; }},
    {"%lanemask_eq", [](uint32_t lane) { return Mask{1} << lane; }},
    {"%lanemask_lt", [](uint32_t lane) { return ~(kAllLanes << lane); }},
    {"%lanemask_le", [](uint32_t lane) { return ~(kAllLanes << lane << 1); }},
    {"%lanemask_ge", [](uint32_t lane) { return kAllLanes << lane; }},
    {"%lanemask_gt", [](uint32_t lane) { return kAllLanes << lane << 1; }},
};
// clang-format on

using Lanes = std::array<uint32_t, kLanes>;

template <typename Lane>
const Op* ReadScalar(Warp& warp, const Op* op) {
  const auto value = static_cast<Lane>(op->details<Special>().read(warp, op->immediate));
  if constexpr (std::is_same_v<Lane, bool>) {
    Commit(warp, op->slots[0], value ? kAllLanes : 0);
  } else {
    Broadcast(warp, op->slots[0], value);
  }
  return op + 1;
}

const Op* ReadThreadId(Warp& warp, const Op* op) {
  Commit(warp, op->slots[0], Lanes(warp.thread_ids[op->immediate]));
  return op + 1;
}

const Op* ReadLanes(Warp& warp, const Op* op) {
  Commit(warp, op->slots[0], Lanes(op->details<Lanes>()));
  return op + 1;
}

Register Read(Decoder& d, const Special& special, int axis) {
  const Slot slot = d.Temporary(special.bits);
  Op& op = special.bits == 32
               ? d.EmitFast<ReadScalar<uint32_t>>({slot}, axis)
               : d.Emit(special.bits == 1 ? ReadScalar<bool> : ReadScalar<uint64_t>, {slot}, axis);
  op.more = &special;
  return {slot, special.bits};
}

}  // namespace

std::optional<Register> ReadSpecialRegister(Decoder& d, std::string_view name) {
  if (name.ends_with(".x") || name.ends_with(".y") || name.ends_with(".z")) {
    const int axis = name.back() - 'x';
    name.remove_suffix(2);
    if (name == "%tid")
      return Register{d.EmitFast<ReadThreadId>({d.Temporary(32)}, axis).slots[0], 32};
    const auto* special = std::ranges::find(kWithAxes, name, &Special::name);
    return special == std::end(kWithAxes) ? std::nullopt : std::optional(Read(d, *special, axis));
  }
  if (const auto* special = std::ranges::find(kScalars, name, &Special::name);
      special != std::end(kScalars)) {
    return Read(d, *special, 0);
  }
  if (const auto reserved = d.layout.shared_offsets.find({0, name});
      name == Layout::kReservedShared && reserved != d.layout.shared_offsets.end()) {
    return Register{d.Constant(reserved->second, 32), 32};
  }
  const auto* of_lane = std::ranges::find(kOfLanes, name, &OfLane::name);
  if (of_lane == std::end(kOfLanes)) return std::nullopt;
  Lanes values;
  for (uint32_t lane = 0; lane < kLanes; ++lane) values[lane] = of_lane->of(lane);
  Op& op = d.EmitFast<ReadLanes>({d.Temporary(32)});
  op.more = d.Keep(values);
  return Register{op.slots[0], 32};
}

}  // namespace racecheck::execute
