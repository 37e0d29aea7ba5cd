// The rules that turn a tile into a whole config: how many workgroups, in what order, and where
// each starts its K loop. They follow the published behaviour of AMD's Origami, and need no
// latency model. Each costs O(1).
#pragma once

#include <cstdint>
#include <limits>

#include "kernels/gemm/config.h"
#include "kernels/gemm/hardware.h"

namespace racecheck::kernels::gemm {

// The part of a device that one launch may use.
struct Target {
  int units() const { return UsableUnits(hardware, unit_budget); }
  // How many workgroups are resident at once.
  int64_t slots() const { return int64_t{units()} * occupancy; }

  Hardware hardware;
  int unit_budget = 0;  // Zero or less is all the compute units.
  int occupancy = 1;    // Workgroups on each.
  int64_t workspace_bytes = std::numeric_limits<int64_t>::max();
};

// What one iteration holds of A and B.
int64_t OnChipBytes(const Problem& problem, const Tile& tile);

struct Grid {
  int64_t workgroups = 0;
  Reduction reduction = Reduction::kNone;
};

// Splits K where the tiles alone would leave compute units idle. Never chooses kAtomic, and shares
// tiles only among workgroups that are all resident at once.
Grid ChooseGrid(const Target& target, const Problem& problem, const Tile& tile);

Mapping ChooseMapping(const Target& target, const Problem& problem, const Tile& tile,
                      int64_t workgroups);

// Reads all of `config` but its stagger.
Stagger ChooseStagger(const Target& target, const Problem& problem, const Config& config);

// The distinct tile rows and columns under `tiles` consecutive tiles.
struct Footprint {
  int64_t rows = 0;
  int64_t columns = 0;
};
Footprint FootprintOf(const Tiling& tiling, int wgm, int64_t tiles);

}  // namespace racecheck::kernels::gemm
