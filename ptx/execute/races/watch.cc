#include "ptx/execute/races/watch.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "ptx/execute/cluster.h"
#include "ptx/execute/races/wording.h"

namespace racecheck::execute {
namespace {

Position PositionOf(const Watch& watch, uint32_t block, uint32_t warp, int lane, uint32_t op) {
  const Grid& grid = watch.grid;
  const uint64_t cluster_size = Volume(grid.cluster);
  const bool is_any = lane == Clash::kAnyLane;
  const auto [file, line] = watch.program.lines[op];
  if (block == Accessor::kAnyBlock)
    return {.file = std::string(file), .line = line, .is_any_block = true};
  return {grid.BlockId(Unflatten(block / cluster_size, grid.clusters), block % cluster_size),
          Unflatten(warp * kLanes + (is_any ? 0 : lane), grid.block), std::string(file), line,
          is_any};
}

Hazard HazardOf(const Watch& watch, const Clash& clash, ptx::Space space) {
  Hazard hazard = {.space = space, .address = clash.address, .size = clash.size};
  if (space == ptx::Space::kShared) {
    hazard.address %= watch.grid.shared_stride();
    hazard.space_bytes = watch.grid.shared_bytes;
  }
  for (const int side : {0, 1}) {
    const Accessor& by = clash.sides[side];
    hazard.sides.push_back(
        {PositionOf(watch, by.block, by.warp, clash.lanes[side], by.op), by.mode});
  }
  Describe(clash.lack, hazard);
  return hazard;
}

// Its load's value is not used.
bool IsHarmless(const Watch& watch, const Clash& clash) {
  const bool first_reads = clash.sides[0].mode == AccessKind::Mode::kRead;
  const uint32_t op = clash.sides[first_reads ? 0 : 1].op;
  const auto load = std::ranges::find_if(watch.program.loads, [&](const Program::Load& each) {
    return each.ops.begin <= op && op < each.ops.end;
  });
  if (load == watch.program.loads.end() || clash.loading_warps == UINT32_MAX) return false;
  uint32_t users = 0;
  for (const geometry::Range ops : load->users) {
    for (uint64_t at = ops.begin; at < ops.end; ++at) users |= watch.warps_at[at];
  }
  return (users & clash.loading_warps) == 0;
}

}  // namespace

Watch::Watch(const Program& program, const Grid& grid)
    : program(program),
      grid(grid),
      global(/*blocks_meet=*/program.heeds_flags()),
      warps_at(program.ops.size()) {
  if (program.has_flags) phases.emplace(program, *grid.device);
}

void Watch::Merge(Watch& other) {
  global.clashes.merge(other.global.clashes);
  for (const auto& [ops, repeated] : other.global.clashes) {
    global.clashes.at(ops).loading_warps |= repeated.loading_warps;
  }
  std::ranges::transform(warps_at, other.warps_at, warps_at.begin(), std::bit_or());
  in_shared.merge(other.in_shared);
  has_missed_accesses |= other.has_missed_accesses || other.global.may_hide_races();
}

void Watch::Conclude(Outcome& outcome) {
  for (const auto& [ops, clash] : global.clashes) {
    // A launch that has stopped may not have come to the use.
    if (outcome.ending == Ending::kFinished && IsHarmless(*this, clash)) continue;
    outcome.hazards.push_back(HazardOf(*this, clash, ptx::Space::kGlobal));
  }
  for (const auto& [ops, clash] : in_shared) {
    outcome.hazards.push_back(HazardOf(*this, clash, ptx::Space::kShared));
  }
  // Races of unused loads may have left no room for the real ones.
  const bool is_crowded = outcome.hazards.empty() && global.clashes.size() >= kMostClashes;
  outcome.may_hide_races = has_missed_accesses || global.may_hide_races() || is_crowded;
  if (outcome.ending != Ending::kFinished) return;
  const auto locate = [&](uint32_t block, uint32_t warp, uint32_t op) {
    return PositionOf(*this, block, warp, Clash::kAnyLane, op);
  };
  outcome.choreography = phases ? phases->Finish(locate) : Choreography();
  if (!outcome.choreography) return;
  // The order of a sum is the whole launch's affair, so one phase answers for it.
  for (const Touched& whole : outcome.touched) {
    uint32_t addends = whole.addends;
    for (Phase& phase : outcome.choreography->phases) {
      for (Touched& part : phase.touched) {
        if (part.kind == whole.kind) part.addends = std::exchange(addends, 0);
      }
    }
  }
}

}  // namespace racecheck::execute
