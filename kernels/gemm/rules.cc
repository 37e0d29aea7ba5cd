#include "kernels/gemm/rules.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>

namespace racecheck::kernels::gemm {
namespace {

constexpr int64_t kLineBytes = 128;
constexpr int64_t kShortestSlice = 8;  // Iterations. Fewer do not repay their reduction.
constexpr int64_t kLongLoop = 64;      // Iterations.
constexpr int64_t kMostPartialBytes = int64_t{128} << 20;
constexpr int kWidestSlab = 32;
constexpr int64_t kLargestStagger = 32;
constexpr int kLargestStaggerShift = 5;

int64_t IterationBytes(const Problem& problem, const Tile& tile) {
  return int64_t{tile.k} * std::min(problem.a_bytes, problem.b_bytes);
}

bool PartialsFit(const Tile& tile, int64_t workgroups, int64_t bytes) {
  return workgroups <= bytes / (int64_t{sizeof(float)} * tile.m * tile.n);
}

// With more tiles than compute units: a resident grid in which each takes about as many tiles.
int64_t StreamedWorkgroups(const Target& target, const Problem& problem, const Tile& tile) {
  const Tiling tiling(problem, tile);
  const bool budgeted = target.units() < target.hardware.compute_units;
  const int64_t resident = budgeted ? target.units() : target.slots();
  const int64_t whole_tiles = std::max<int64_t>(1, tiling.tiles / resident);
  const int64_t iterations = tiling.tiles * tiling.iterations;
  for (const double fraction : {0.0, 1.0 / 2, 1.0 / 8, 1.0 / 5, 1.0 / 4, 1.0 / 3}) {
    const int64_t workgroups = std::llround(tiling.tiles / (whole_tiles + fraction));
    if (workgroups > resident) continue;
    if (!tiling.SharesTiles(workgroups)) return workgroups;
    // Runs of two lengths can end after any iteration.
    const int64_t step = iterations % workgroups == 0 ? iterations / workgroups % kLineBytes : 1;
    const bool whole_lines = step * IterationBytes(problem, tile) % kLineBytes == 0;
    if (whole_lines && PartialsFit(tile, workgroups, kMostPartialBytes)) return workgroups;
  }
  return budgeted ? target.units() : tiling.tiles;
}

Grid GridWithAmpleWorkspace(const Target& target, const Problem& problem, const Tile& tile) {
  const Tiling tiling(problem, tile);
  const int64_t units = target.units();
  if (tiling.tiles > units) return {StreamedWorkgroups(target, problem, tile), Reduction::kFixup};
  if (tiling.tiles <= units / 4 && tiling.iterations >= kLongLoop) {
    return {tiling.tiles * std::min(units / tiling.tiles, tiling.iterations / kShortestSlice),
            Reduction::kParallel};
  }
  for (const int split : {16, 12, 8, 6, 4, 3, 2}) {
    if (tiling.tiles * split <= units && tiling.iterations / split >= kShortestSlice) {
      return {tiling.tiles * split, Reduction::kFixup};
    }
  }
  return {tiling.tiles};
}

int64_t TilesAtOnceOnAChiplet(const Target& target, const Tiling& tiling) {
  return CeilDiv(std::min<int64_t>(tiling.tiles, target.units()), target.hardware.chiplets);
}

// The slab under which a chiplet's tiles load the fewest distinct rows of A and B.
int BestSlabWidth(const Target& target, const Tiling& tiling, const Tile& tile) {
  const auto loaded = [&](int width) {
    const Footprint at_once = FootprintOf(tiling, width, TilesAtOnceOnAChiplet(target, tiling));
    return at_once.rows * tile.m + at_once.columns * tile.n;
  };
  int best = 1;
  for (int width = 2; width <= std::min<int64_t>(kWidestSlab, tiling.columns); ++width) {
    if (loaded(width) < loaded(best)) best = width;
  }
  return best;
}

// Only the operand that is cached can be reused, so a slab spans the whole of it.
Mapping MappingForOneCachedOperand(const Target& target, const Problem& problem,
                                   const Tiling& tiling, int64_t workgroups) {
  const int chiplets = target.hardware.chiplets;
  const int units = target.units();
  const bool even_waves =
      tiling.tiles % units == 0 || (tiling.tiles < units && tiling.tiles % chiplets == 0);
  // Chunks part a tile's sharers, so that every slot can fill with workgroups that only wait.
  const bool chunked = even_waves && !tiling.SharesTiles(workgroups);
  const int64_t chunk = std::min<int64_t>(CeilDiv(tiling.tiles, chiplets), units / chiplets);
  return {static_cast<int>(chunked ? chunk : 0), chiplets,
          static_cast<int>(problem.a_non_temporal ? tiling.columns : -tiling.rows)};
}

// Staggering one side makes each of its tiles ask for a different part of the other operand, which
// they would otherwise share in L2. So it takes the side where that costs less.
Stagger StaggerWithinL2(const Target& target, const Problem& problem, const Config& config,
                        Stagger largest) {
  const Tiling tiling(problem, config.tile);
  const Footprint at_once =
      FootprintOf(tiling, config.mapping.wgm, TilesAtOnceOnAChiplet(target, tiling));
  const double a_bytes = 1.0 * at_once.rows * config.tile.m * config.tile.k * problem.a_bytes;
  const double b_bytes = 1.0 * at_once.columns * config.tile.n * config.tile.k * problem.b_bytes;
  const bool by_row = at_once.rows > at_once.columns;
  const auto side = static_cast<uint64_t>(by_row ? at_once.rows : at_once.columns);
  const int count = static_cast<int>(std::min<uint64_t>(std::bit_ceil(side), largest.count));
  const double working_set = by_row ? a_bytes + count * b_bytes : count * a_bytes + b_bytes;
  if (working_set > 0.95 * target.hardware.l2.size_bytes) return {};
  if (count <= 2 && count < largest.count) return {};
  return {count, largest.shift, by_row ? Stagger::Axis::kRow : Stagger::Axis::kColumn};
}

}  // namespace

int64_t OnChipBytes(const Problem& problem, const Tile& tile) {
  return (int64_t{tile.m} * problem.a_bytes + int64_t{tile.n} * problem.b_bytes) * tile.k;
}

Grid ChooseGrid(const Target& target, const Problem& problem, const Tile& tile) {
  const Tiling tiling(problem, tile);
  const Grid grid = GridWithAmpleWorkspace(target, problem, tile);
  if (!tiling.SharesTiles(grid.workgroups)) return {grid.workgroups};
  return PartialsFit(tile, grid.workgroups, target.workspace_bytes) ? grid : Grid{tiling.tiles};
}

Mapping ChooseMapping(const Target& target, const Problem& problem, const Tile& tile,
                      int64_t workgroups) {
  const Tiling tiling(problem, tile);
  const int chiplets = target.hardware.chiplets;
  const bool one_line = tiling.rows == 1 || tiling.columns == 1;
  if (problem.a_non_temporal && problem.b_non_temporal) return {0, chiplets, 1};
  if (problem.a_non_temporal || problem.b_non_temporal) {
    if (one_line) return {0, 1, 1};
    return MappingForOneCachedOperand(target, problem, tiling, workgroups);
  }
  if (problem.batch > 1) {
    const int64_t each = tiling.rows * tiling.columns;
    const bool spread_already = each == 1 || tiling.tiles <= chiplets || each % chiplets == 0;
    return {0, spread_already ? 0 : chiplets, 1};
  }
  const int64_t split = tiling.Split(workgroups);
  if (split % chiplets == 0 || (tiling.tiles <= chiplets && split == 1)) return {0, 0, 1};
  if (one_line) return {0, chiplets, 1};
  if (tiling.tiles >= target.units() && tiling.columns <= 8) {
    return {0, chiplets, static_cast<int>(tiling.columns)};
  }
  return {0, chiplets, BestSlabWidth(target, tiling, tile)};
}

Stagger ChooseStagger(const Target& target, const Problem& problem, const Config& config) {
  // A few threads do not crowd a channel, and a jump in K would break their prefetching.
  if (target.hardware.kind == Hardware::Kind::kCpu) return {};
  const Tiling tiling(problem, config.tile);
  if (problem.batch > 1 || tiling.Split(config.workgroups) > 1 || tiling.iterations > kLongLoop) {
    return {};
  }
  int shift = 0;
  while (shift < kLargestStaggerShift &&
         (IterationBytes(problem, config.tile) << shift) < kLineBytes) {
    ++shift;
  }
  const auto starts = static_cast<uint64_t>(std::min(kLargestStagger, tiling.iterations >> shift));
  if (starts <= 1) return {};
  const int count = static_cast<int>(std::bit_floor(starts));
  if (problem.a_non_temporal) return {count, shift, Stagger::Axis::kRow};
  if (problem.b_non_temporal) return {count, shift, Stagger::Axis::kColumn};
  return StaggerWithinL2(target, problem, config, {count, shift});
}

Footprint FootprintOf(const Tiling& tiling, int wgm, int64_t tiles) {
  const int64_t across = wgm > 0 ? tiling.columns : tiling.rows;
  const int64_t along = wgm > 0 ? tiling.rows : tiling.columns;
  const int64_t width = std::min({std::abs(int64_t{wgm}), across, tiles});
  const int64_t down = std::min(along, CeilDiv(tiles, width));
  const int64_t over = std::min(across, width * CeilDiv(tiles, width * along));
  return wgm > 0 ? Footprint{down, over} : Footprint{over, down};
}

}  // namespace racecheck::kernels::gemm
