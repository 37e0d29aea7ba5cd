// Chooses a config without running anything. Each candidate tile is completed by the rules, dropped
// if it does not fit on chip, and given a latency. Those within a hair of the best count as tied,
// and the tie goes to the tile that computes most for each byte it loads. The ranking does not
// depend on the order of the candidates.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/gemm/config.h"
#include "kernels/gemm/rules.h"

namespace racecheck::kernels::gemm {

inline constexpr double kDefaultTieVariance = 0.01;

struct Policy {
  // Latencies are in cycles when estimated and in microseconds when simulated.
  enum class Mode : uint8_t { kEstimate, kSimulate };

  // Sum each element in one piece from k = 0, so that its bits depend on its own two rows alone:
  // not on M, on the tile, or on how many compute units there are.
  bool batch_invariant = false;
  Mode mode = Mode::kEstimate;
  double tie_variance = kDefaultTieVariance;  // Negative means the default.
};

struct Candidate {
  static constexpr double kRejected = std::numeric_limits<double>::max();

  bool rejected() const { return latency == kRejected; }

  Config config;
  double latency = 0;
};

// The tiles worth trying. A GPU has a fixed set of compiled kernels; a CPU's follow the problem.
// The problem must be valid.
std::vector<Tile> CandidateTiles(const Hardware& hardware, const Problem& problem);

// The best `top` of `tiles`, best first. Rejected ones are left out, unless all are rejected.
absl::StatusOr<std::vector<Candidate>> Rank(const Target& target, const Problem& problem,
                                            std::span<const Tile> tiles, const Policy& policy = {},
                                            size_t top = std::numeric_limits<size_t>::max());

// The best of CandidateTiles. It is never atomic, and never deadlocks on the target's slots.
absl::StatusOr<Config> Select(const Target& target, const Problem& problem,
                              const Policy& policy = {});

// A config on request, whatever the model thinks of it: a few large tiles, each cut in `split`
// along K, or in fewer where K is too short. It is the only source of kAtomic.
absl::StatusOr<Config> SplitConfig(const Problem& problem, Reduction reduction, int split);

// The last two steps of Rank.
double EffectiveTieVariance(double setting);
void SortCandidates(std::span<Candidate> candidates, double tie_variance);

}  // namespace racecheck::kernels::gemm
