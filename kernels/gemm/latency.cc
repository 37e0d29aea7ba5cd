#include "kernels/gemm/latency.h"

#include <algorithm>

namespace racecheck::kernels::gemm {
namespace {

double ArithmeticCycles(const Hardware& hardware, const Problem& problem, const Tile& tile) {
  const Instruction& instruction =
      std::max(problem.a_bytes, problem.b_bytes) <= 2 ? hardware.half : hardware.single;
  return instruction.cycles * CeilDiv(tile.m, instruction.m) * CeilDiv(tile.n, instruction.n) *
         CeilDiv(tile.k, instruction.k) / hardware.matrix_units;
}

// How long `active` compute units take to move `bytes` between them.
double TransferCycles(const Hardware& hardware, double terabytes_per_second, int64_t active,
                      double bytes) {
  const double share = std::min(1.0, hardware.bandwidth_share * active);
  return bytes * hardware.clock_ghz / (1000 * terabytes_per_second * share);
}

// The distinct bytes that `workgroups` neighbours load in one iteration.
double DistinctBytes(const Problem& problem, const Config& config, int64_t workgroups) {
  const Tiling tiling(problem, config.tile);
  const double all = 1.0 * workgroups * OnChipBytes(problem, config.tile);
  // Neighbours share nothing with those at another place in K, or in another batch.
  const int64_t split = tiling.Split(config.workgroups);
  const int64_t tiles = CeilDiv(workgroups, split);
  const int64_t groups = std::min(workgroups, split) * CeilDiv(tiles, tiling.rows * tiling.columns);
  const Footprint at_once = FootprintOf(tiling, config.mapping.wgm, tiles);
  const int64_t rows = std::min(problem.m, at_once.rows * config.tile.m);
  const int64_t columns = std::min(problem.n, at_once.columns * config.tile.n);
  return std::min(
      all, 1.0 * groups * (rows * problem.a_bytes + columns * problem.b_bytes) * config.tile.k);
}

double LoadCycles(const Hardware& hardware, const Problem& problem, const Config& config,
                  int64_t active) {
  const auto cycles = [&](double rate, double bytes) {
    return TransferCycles(hardware, rate, active, bytes);
  };
  const int64_t chiplets = std::min<int64_t>(hardware.chiplets, active);
  const double from_l2 = 1.0 * active * OnChipBytes(problem, config.tile);
  const double past_l2 = chiplets * DistinctBytes(problem, config, CeilDiv(active, chiplets));
  const double in_l2 = cycles(hardware.l2.terabytes_per_second, from_l2);
  if (hardware.last_level.size_bytes == 0) {
    return std::max(in_l2, cycles(hardware.dram_terabytes_per_second, past_l2));
  }
  return std::max(
      {in_l2, cycles(hardware.last_level.terabytes_per_second, past_l2),
       cycles(hardware.dram_terabytes_per_second, DistinctBytes(problem, config, active))});
}

// Before it multiplies, a CPU thread copies A into place, and B too if enough rows will reuse it.
int64_t CopiedBytes(const Problem& problem, const Tile& tile) {
  constexpr int kRowsWorthACopy = 24;
  return OnChipBytes(problem, {tile.m, tile.m >= kRowsWorthACopy ? tile.n : 0, tile.k});
}

}  // namespace

StepCycles EstimateSteps(const Target& target, const Problem& problem, const Config& config) {
  const Hardware& hardware = target.hardware;
  const Tile& tile = config.tile;
  const int64_t active = std::min<int64_t>(config.workgroups, target.units());
  const double tile_bytes = 1.0 * sizeof(float) * std::min<int64_t>(tile.m, problem.m) *
                            std::min<int64_t>(tile.n, problem.n);
  const double load = LoadCycles(hardware, problem, config, active);
  // Padding is paid for here, where a ragged tile costs as much as a full one.
  const double arithmetic = ArithmeticCycles(hardware, problem, tile);

  StepCycles steps;
  steps.first_load = load;
  steps.iteration = std::max(arithmetic, load) + hardware.iteration_cycles;
  if (hardware.kind == Hardware::Kind::kCpu) {
    steps.iteration += TransferCycles(hardware, hardware.l2.terabytes_per_second, active,
                                      1.0 * active * CopiedBytes(problem, tile));
  }
  steps.store =
      TransferCycles(hardware, hardware.dram_terabytes_per_second, active, active * tile_bytes);
  steps.fixup = hardware.flag_cycles + steps.store;
  steps.launch = hardware.launch_cycles + (active - 1) * hardware.dispatch_cycles;
  if (config.reduction == Reduction::kParallel) {
    const double moved = tile_bytes * (config.workgroups + Tiling(problem, tile).tiles);
    steps.reduction = hardware.launch_cycles +
                      TransferCycles(hardware, hardware.dram_terabytes_per_second, active, moved);
  }
  return steps;
}

double EstimateCycles(const Target& target, const Problem& problem, const Config& config) {
  const StepCycles steps = EstimateSteps(target, problem, config);
  const Tiling tiling(problem, config.tile);
  const int64_t pieces = CeilDiv(tiling.tiles, config.workgroups);
  const int64_t iterations = CeilDiv(tiling.tiles * tiling.iterations, config.workgroups);
  double workgroup = pieces * (steps.first_load + steps.store) + iterations * steps.iteration;
  if (config.reduction == Reduction::kFixup) {
    workgroup += std::max<int64_t>(1, tiling.Split(config.workgroups) - 1) * steps.fixup;
  }
  // Workgroups on one compute unit share its arithmetic, so occupancy does not shorten a wave.
  return steps.launch + CeilDiv(config.workgroups, target.units()) * workgroup + steps.reduction;
}

double Gigaflops(const Hardware& hardware, const Problem& problem, double cycles) {
  return 2.0 * problem.m * problem.n * problem.k * problem.batch * hardware.clock_ghz / cycles;
}

}  // namespace racecheck::kernels::gemm
