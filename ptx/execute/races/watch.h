// What one host thread keeps of a launch in order to find its races, beside each cluster's Monitor.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ptx/execute/races/phases.h"
#include "ptx/execute/races/shadow/shadow.h"

namespace racecheck::execute {

struct Grid;

struct Watch {
  Watch(const Program& program, const Grid& grid);

  // Time passes whenever another warp acts, so the order of two warps' accesses shows.
  Time TimeFor(const Viewpoint& view) {
    const Agent agent = AgentOf(view.block, view.warp);
    return now += std::exchange(last_agent, agent) != agent;
  }

  // Takes over the races that another has found.
  void Merge(Watch& other);
  // Fills in the outcome's races and what was not checked, and if it has finished, its phases.
  void Conclude(Outcome& outcome);

  const Program& program;
  const Grid& grid;
  Shadow global;
  Flags flags{Scope::kDevice};
  std::optional<Phases> phases;  // If the kernel has flags in global memory.
  Clashes in_shared;             // Their addresses are offsets.
  // By op, a bit for each warp that has touched global memory there.
  std::vector<uint32_t> warps_at;
  bool has_missed_accesses = false;
  Time now = 1;
  Agent last_agent = 0;
};

}  // namespace racecheck::execute
