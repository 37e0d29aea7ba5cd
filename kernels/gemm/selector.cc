#include "kernels/gemm/selector.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "kernels/gemm/latency.h"
#include "kernels/gemm/simulator.h"

namespace racecheck::kernels::gemm {
namespace {

// The simulator's memory and time grow with the workgroups.
constexpr int64_t kMostSimulatedWorkgroups = int64_t{1} << 22;

// A CPU tile's sums should stay in L2 beside its rows of A.
constexpr int64_t kCpuTileFloats = 64 * 1024;
constexpr int64_t kCpuTileRows = 256;
constexpr int64_t kCpuTileColumns = 2048;
constexpr int kCpuTileDepth = 64;
constexpr int64_t kCpuColumnStep = 12;  // Every instruction set's register tile divides it.

std::vector<Tile> GpuTiles(const Tile& smallest) {
  std::vector<Tile> tiles;
  for (const int m : {1, 2, 4, 8, 16}) {
    for (const int n : {1, 2, 4, 8, 16}) {
      for (const int k : {1, 2, 4, 8}) {
        tiles.push_back({m * smallest.m, n * smallest.n, k * smallest.k});
      }
    }
  }
  return tiles;
}

// The side that cuts `length` into nearly equal parts of at most `longest`.
int64_t EvenSide(int64_t length, int64_t longest) {
  return CeilDiv(length, CeilDiv(length, longest));
}

// The largest tile that suits a core, cut into `parts` across N.
Tile CpuTile(const Problem& problem, int64_t most_rows, int64_t parts) {
  const int64_t m = EvenSide(problem.m, most_rows);
  const int64_t columns = CeilDiv(problem.n, std::min(kCpuTileColumns, kCpuTileFloats / m));
  const int64_t n = CeilDiv(problem.n, CeilDiv(columns, parts) * parts);
  return {static_cast<int>(m),
          static_cast<int>(std::min(problem.n, CeilDiv(n, kCpuColumnStep) * kCpuColumnStep)),
          kCpuTileDepth};
}

std::vector<Tile> CpuTiles(const Problem& problem, int threads) {
  std::vector<Tile> tiles;
  for (const int64_t most_rows : {kCpuTileRows / 4, kCpuTileRows / 2, kCpuTileRows}) {
    tiles.push_back(CpuTile(problem, most_rows, threads));
    for (int64_t parts = 1; parts <= 4 * int64_t{threads}; parts *= 2) {
      tiles.push_back(CpuTile(problem, most_rows, parts));
    }
  }
  std::ranges::sort(tiles);
  tiles.erase(std::unique(tiles.begin(), tiles.end()), tiles.end());
  return tiles;
}

Config Complete(const Target& target, const Problem& problem, const Tile& tile,
                const Policy& policy) {
  const Grid grid = policy.batch_invariant ? Grid{Tiling(problem, tile).tiles}
                                           : ChooseGrid(target, problem, tile);
  Config config{tile, grid.workgroups, grid.reduction,
                ChooseMapping(target, problem, tile, grid.workgroups)};
  // A stagger rotates the sum by the tile's place, and so by the row's place in the batch.
  if (!policy.batch_invariant) config.stagger = ChooseStagger(target, problem, config);
  return config;
}

absl::StatusOr<Candidate> Evaluate(const Target& target, const Problem& problem, const Tile& tile,
                                   const Policy& policy) {
  // Any tile in range is valid for one workgroup, so this checks the tile and the problem.
  if (absl::Status status = Validate(problem, {tile, 1}); !status.ok()) return status;
  const Config config = Complete(target, problem, tile, policy);
  if (OnChipBytes(problem, tile) > target.hardware.on_chip_bytes) {
    return Candidate{config, Candidate::kRejected};
  }
  if (policy.mode == Policy::Mode::kEstimate) {
    return Candidate{config, EstimateCycles(target, problem, config)};
  }
  if (config.workgroups > kMostSimulatedWorkgroups) {
    return absl::OutOfRangeError(absl::StrCat("GEMM ", ToString(config), ": a simulation takes ",
                                              kMostSimulatedWorkgroups, " workgroups at most"));
  }
  const Simulation simulation = Simulate(target, problem, config);
  return Candidate{config, simulation.deadlocks() ? Candidate::kRejected : simulation.microseconds};
}

double Intensity(const Candidate& candidate) {
  const double m = candidate.config.tile.m;
  const double n = candidate.config.tile.n;
  const double k = candidate.config.tile.k;
  return 2 * m * n * k / (m * k + n * k + m * n);
}

template <typename Predicate>
std::span<Candidate> LeadingRun(std::span<Candidate> candidates, Predicate belongs) {
  return {candidates.begin(), std::find_if_not(candidates.begin(), candidates.end(), belongs)};
}

}  // namespace

std::vector<Tile> CandidateTiles(const Hardware& hardware, const Problem& problem) {
  return hardware.kind == Hardware::Kind::kCpu ? CpuTiles(problem, hardware.compute_units)
                                               : GpuTiles(hardware.smallest_tile);
}

double EffectiveTieVariance(double setting) { return setting >= 0 ? setting : kDefaultTieVariance; }

void SortCandidates(std::span<Candidate> candidates, double tie_variance) {
  if (candidates.empty()) return;
  // The config is the last key, so no later step can see the order of the input.
  std::ranges::sort(candidates, [](const Candidate& a, const Candidate& b) {
    return std::tie(a.latency, a.config) < std::tie(b.latency, b.config);
  });
  const double best = candidates.front().latency;
  const double variance = EffectiveTieVariance(tie_variance);
  const std::span<Candidate> tied = LeadingRun(candidates, [&](const Candidate& candidate) {
    const double excess = candidate.latency - best;
    return variance <= 1e-9 ? excess < 1e-9 : excess == 0 || excess / best < variance;
  });
  std::ranges::stable_sort(tied, std::greater<>(), Intensity);
  const double densest = Intensity(candidates.front());
  const std::span<Candidate> still_tied = LeadingRun(
      tied, [&](const Candidate& candidate) { return densest - Intensity(candidate) < 1e-6; });
  std::ranges::stable_sort(still_tied, std::greater<>(),
                           [](const Candidate& candidate) { return candidate.config.tile; });
}

absl::StatusOr<std::vector<Candidate>> Rank(const Target& target, const Problem& problem,
                                            std::span<const Tile> tiles, const Policy& policy,
                                            size_t top) {
  if (tiles.empty()) return absl::InvalidArgumentError("GEMM has no candidate tiles to rank");
  if (std::min({target.hardware.compute_units, target.hardware.chiplets, target.occupancy}) < 1) {
    return absl::InvalidArgumentError("GEMM needs compute units, chiplets and occupancy above 0");
  }
  std::vector<Candidate> candidates;
  candidates.reserve(tiles.size());
  for (const Tile& tile : tiles) {
    const absl::StatusOr<Candidate> candidate = Evaluate(target, problem, tile, policy);
    if (!candidate.ok()) return candidate.status();
    candidates.push_back(*candidate);
  }
  if (!std::ranges::all_of(candidates, &Candidate::rejected)) {
    std::erase_if(candidates, [](const Candidate& candidate) { return candidate.rejected(); });
  }
  SortCandidates(candidates, policy.tie_variance);
  candidates.resize(std::min(top, candidates.size()));
  return candidates;
}

absl::StatusOr<Config> Select(const Target& target, const Problem& problem, const Policy& policy) {
  if (absl::Status status = Validate(problem); !status.ok()) return status;
  const absl::StatusOr<std::vector<Candidate>> ranking =
      Rank(target, problem, CandidateTiles(target.hardware, problem), policy, 1);
  if (!ranking.ok()) return ranking.status();
  if (ranking->front().rejected()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "no GEMM tile fits in ", target.hardware.on_chip_bytes, " bytes of on-chip memory"));
  }
  return ranking->front().config;
}

absl::StatusOr<Config> SplitConfig(const Problem& problem, Reduction reduction, int split) {
  if (absl::Status status = Validate(problem); !status.ok()) return status;
  if (split < 1) return absl::InvalidArgumentError("GEMM cannot split K in fewer than 1");
  Tile tile = CpuTile(problem, kCpuTileRows, 1);
  while (tile.k > 1 && problem.k / tile.k < split) tile.k /= 2;
  const Tiling tiling(problem, tile);
  const Config config{tile, tiling.tiles * std::min<int64_t>(split, tiling.iterations), reduction};
  if (absl::Status status = Validate(problem, config); !status.ok()) return status;
  return config;
}

}  // namespace racecheck::kernels::gemm
