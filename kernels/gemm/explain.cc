#include "kernels/gemm/explain.h"

#include <algorithm>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "kernels/gemm/latency.h"

namespace racecheck::kernels::gemm {
namespace {

constexpr size_t kRowsShown = 5;
constexpr const char* kCaveat = "These figures come from a model. Nothing was run.\n";

void AppendTable(const Target& target, const Problem& problem, const Policy& policy,
                 const std::vector<Candidate>& ranking, std::string& text) {
  static constexpr char kRow[] = "  %-13s %10s %-11s %-9s %-12s %11s %9s  %s\n";
  const bool simulated = policy.mode == Policy::Mode::kSimulate;
  absl::StrAppendFormat(&text, kRow, "tile", "workgroups", "reduction", "mapping", "stagger",
                        simulated ? "us" : "cycles", "GFLOP/s", "hash");
  for (size_t i = 0; i < std::min(kRowsShown, ranking.size()); ++i) {
    const auto& [config, latency] = ranking[i];
    const double cycles = simulated ? latency * 1000 * target.hardware.clock_ghz : latency;
    absl::StrAppendFormat(&text, kRow, ToString(config.tile), std::to_string(config.workgroups),
                          ToString(config.reduction), ToString(config.mapping),
                          ToString(config.stagger),
                          absl::StrFormat("%.*f", simulated ? 1 : 0, latency),
                          absl::StrFormat("%.1f", Gigaflops(target.hardware, problem, cycles)),
                          absl::StrFormat("%016x", Hash(config)));
  }
}

std::string SimulateWinner(const Target& target, const Problem& problem, Policy policy,
                           const Tile& tile) {
  policy.mode = Policy::Mode::kSimulate;
  const absl::StatusOr<std::vector<Candidate>> alone = Rank(target, problem, {&tile, 1}, policy);
  if (!alone.ok()) return "was not simulated: " + std::string(alone.status().message());
  const std::string slots =
      absl::StrFormat("%d slot%s", target.slots(), target.slots() == 1 ? "" : "s");
  if (alone->front().rejected()) return "deadlocks on " + slots;
  return absl::StrFormat("takes %.1f us, simulated on %s", alone->front().latency, slots);
}

}  // namespace

absl::StatusOr<Problem> ParseProblem(std::string_view text) {
  const std::string whole(text);
  const std::vector<std::string> sizes = absl::StrSplit(whole, ',');
  Problem problem;
  if (sizes.size() != 3 || !absl::SimpleAtoi(sizes[0], &problem.m) ||
      !absl::SimpleAtoi(sizes[1], &problem.n) || !absl::SimpleAtoi(sizes[2], &problem.k)) {
    return absl::InvalidArgumentError("'" + whole + "' is not M,N,K, such as 32,3584,1024");
  }
  if (absl::Status status = Validate(problem); !status.ok()) return status;
  return problem;
}

absl::StatusOr<std::string> Explain(const Target& target, const Problem& problem,
                                    const Policy& policy) {
  const absl::StatusOr<Config> winner = Select(target, problem, policy);
  if (!winner.ok()) return winner.status();
  const std::vector<Tile> tiles = CandidateTiles(target.hardware, problem);
  const absl::StatusOr<std::vector<Candidate>> ranking = Rank(target, problem, tiles, policy);
  if (!ranking.ok()) return ranking.status();
  std::string text = absl::StrFormat("%s, %d compute unit%s: %dx%dx%d, %d-byte A, %d-byte B%s\n",
                                     std::string(target.hardware.name), target.units(),
                                     target.units() == 1 ? "" : "s", problem.m, problem.n,
                                     problem.k, problem.a_bytes, problem.b_bytes,
                                     policy.batch_invariant ? ", batch-invariant" : "");
  AppendTable(target, problem, policy, *ranking, text);
  absl::StrAppendFormat(&text, "  %d of %d tiles fit in %d bytes on chip. The first %s.\n",
                        ranking->size(), tiles.size(), target.hardware.on_chip_bytes,
                        SimulateWinner(target, problem, policy, winner->tile));
  return text;
}

absl::StatusOr<std::string> ExplainAsLaunched(std::string_view shape, const Target& target,
                                              const Policy& policy) {
  absl::StatusOr<Problem> problem = ParseProblem(shape);
  if (!problem.ok()) return problem.status();
  problem->a_bytes = 4;
  const absl::StatusOr<std::string> table = Explain(target, *problem, policy);
  return table.ok() ? *table + "\n" + kCaveat : table;
}

absl::StatusOr<std::string> ExplainEverywhere(std::string_view shape, int threads,
                                              const Policy& policy) {
  absl::StatusOr<Problem> problem = ParseProblem(shape);
  if (!problem.ok()) return problem.status();
  std::string text;
  for (const Hardware& hardware : {HostCpu(threads), Gfx942(), Gfx950(), H100()}) {
    problem->a_bytes = hardware.kind == Hardware::Kind::kCpu ? 4 : 2;
    const absl::StatusOr<std::string> table = Explain({hardware}, *problem, policy);
    if (!table.ok()) return table.status();
    text += *table + "\n";
  }
  return text + kCaveat;
}

}  // namespace racecheck::kernels::gemm
