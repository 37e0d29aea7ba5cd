#include "kernels/gemm/selector.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/gemm/explain.h"
#include "kernels/gemm/latency.h"
#include "kernels/gemm/schedule.h"
#include "kernels/gemm/simulator.h"

namespace racecheck::kernels::gemm {

void PrintTo(const Tile& tile, std::ostream* out) { *out << ToString(tile); }
void PrintTo(const Mapping& mapping, std::ostream* out) { *out << ToString(mapping); }
void PrintTo(const Stagger& stagger, std::ostream* out) { *out << ToString(stagger); }

namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Tiles = std::vector<Tile>;

constexpr Problem kSquare = {4096, 4096, 4096};

std::vector<Candidate> Ranking(const Target& target, const Problem& problem, const Tiles& tiles,
                               const Policy& policy = {}, size_t top = 1000) {
  return Rank(target, problem, tiles, policy, top).value();
}

Tiles TilesOf(const std::vector<Candidate>& ranking) {
  Tiles tiles;
  for (const Candidate& candidate : ranking) tiles.push_back(candidate.config.tile);
  return tiles;
}

std::string Message(const absl::Status& status) { return std::string(status.message()); }

std::vector<int64_t> Ids(const Problem& problem, const Config& config) {
  std::vector<int64_t> ids(config.workgroups);
  for (int64_t position = 0; position < config.workgroups; ++position) {
    ids[position] = Schedule(problem, config).IdAt(position);
  }
  return ids;
}

// Calls check(target, problem) over devices, budgets, shapes, batches and cache hints.
template <typename Check>
void Sweep(Check check) {
  for (const Hardware& hardware : {Gfx942(), Gfx950(), H100(), HostCpu(1), HostCpu(6)}) {
    for (const int budget : {0, 5}) {
      for (Problem problem : {Problem{1, 1, 1},
                              {1, 3584, 1024},
                              {33, 16, 9000},
                              {700, 1100, 2048},
                              {512, 512, 300, 3}}) {
        for (int hints = 0; hints < 3; ++hints) {
          problem.a_non_temporal = hints == 1;
          problem.b_non_temporal = hints == 2;
          check(Target{hardware, budget}, problem);
        }
      }
    }
  }
}

TEST(Latency, AFasterClockComputesMore) {
  const auto gigaflops = [](double clock_ghz) {
    Target target{Gfx942()};
    target.hardware.clock_ghz = clock_ghz;
    const double cycles = Ranking(target, kSquare, {{256, 256, 64}})[0].latency;
    EXPECT_TRUE(cycles > 0 && cycles < Candidate::kRejected);
    return Gigaflops(target.hardware, kSquare, cycles);
  };
  EXPECT_GT(gigaflops(1.8), gigaflops(1.4));
}

TEST(Latency, FollowsTheBudget) {
  for (const Hardware& hardware : {Gfx942(), Gfx950(), H100()}) {
    const auto cycles = [&](int budget) {
      return Ranking({hardware, budget}, {8192, 8192, 4096}, {{256, 256, 64}})[0].latency;
    };
    EXPECT_EQ(cycles(0), cycles(hardware.compute_units));
    EXPECT_GT(cycles(hardware.compute_units / 4), cycles(0));
  }
}

TEST(Latency, ChargesForPadding) {
  for (const Hardware& hardware : {Gfx942(), Gfx950(), H100()}) {
    const Problem thin{.m = 32, .n = 800000, .k = 16, .a_bytes = 4, .b_bytes = 4};
    EXPECT_THAT(TilesOf(Ranking({hardware}, thin, {{256, 256, 32}, {32, 256, 16}})),
                ElementsAre(Tile{32, 256, 16}, Tile{256, 256, 32}));
  }
}

TEST(Hardware, ClampsTheBudget) {
  for (const auto& [request, units] :
       {std::pair{0, 256}, {64, 64}, {256, 256}, {512, 256}, {-4, 256}}) {
    EXPECT_EQ(UsableUnits(Gfx950(), request), units);
  }
}

TEST(Hardware, HasThePublishedPeakAndAName) {
  for (const auto& [name, flops] : {std::pair{"gfx942", 2048}, {"gfx950", 4096}, {"h100", 4096}}) {
    const Hardware hardware = HardwareNamed(name, 1).value();
    const Instruction& half = hardware.half;
    EXPECT_EQ(2 * half.m * half.n * half.k * hardware.matrix_units / half.cycles, flops) << name;
  }
  EXPECT_EQ(HardwareNamed("cpu", 7)->compute_units, 7);
  EXPECT_THAT(Message(HardwareNamed("tpu", 1).status()), HasSubstr("unknown hardware 'tpu'"));
}

TEST(Rank, RejectsWhatDoesNotFitOnChip) {
  EXPECT_EQ(OnChipBytes(kSquare, {256, 256, 64}), Gfx942().on_chip_bytes);
  EXPECT_THAT(TilesOf(Ranking({Gfx942()}, kSquare,
                              {{256, 256, 128}, {128, 128, 256}, {256, 256, 64}, {64, 64, 512}})),
              ElementsAre(Tile{256, 256, 64}));
  EXPECT_THAT(TilesOf(Ranking({Gfx950()}, kSquare, {{64, 64, 64}, {512, 512, 256}})),
              ElementsAre(Tile{64, 64, 64}));
}

TEST(Rank, KeepsAllWhenAllAreRejectedButSelectsNone) {
  const std::vector<Candidate> ranking =
      Ranking({Gfx950()}, kSquare, {{512, 512, 256}, {128, 128, 512}, {256, 256, 512}});
  ASSERT_EQ(ranking.size(), 3);
  for (const Candidate& candidate : ranking) {
    EXPECT_EQ(candidate.latency, std::numeric_limits<double>::max());
  }
  Target cramped{Gfx950()};
  cramped.hardware.on_chip_bytes = 100;
  EXPECT_THAT(Message(Select(cramped, kSquare).status()), HasSubstr("no GEMM tile fits in 100"));
}

TEST(Rank, GivesTheTopOfTheRanking) {
  const Tiles tiles = {{64, 64, 64}, {128, 128, 64}, {256, 256, 64}};
  EXPECT_FALSE(Rank({Gfx950()}, kSquare, {}).ok());
  const Tiles all = TilesOf(Ranking({Gfx950()}, kSquare, tiles));
  for (const auto& [top, count] : {std::pair{1, 1}, {3, 3}, {5, 3}}) {
    EXPECT_EQ(TilesOf(Ranking({Gfx950()}, kSquare, tiles, {}, top)),
              Tiles(all.begin(), all.begin() + count));
  }
}

TEST(Rank, IgnoresTheOrderOfItsInput) {
  Tiles tiles = {{64, 256, 32}, {128, 128, 64}, {128, 256, 32}, {256, 64, 32}, {256, 128, 32}};
  const Tiles first = TilesOf(Ranking({Gfx942()}, kSquare, tiles));
  while (std::next_permutation(tiles.begin(), tiles.end())) {
    ASSERT_EQ(TilesOf(Ranking({Gfx942()}, kSquare, tiles)), first);
  }
}

TEST(Rank, BreaksTiesByIntensityThenBySizeThenByEveryField) {
  const Config small{{64, 64, 64}};
  const Config large{{128, 128, 64}};
  const Config tall{{256, 64, 32}};
  const Config wide{{64, 256, 32}};
  const Config remapped{.tile = small.tile, .mapping = {.wgm = 4}};
  const struct {
    Candidate a, b;
    double variance;
    Config winner;
  } rows[] = {
      {{tall, 1000}, {wide, 1000}, 0.01, tall},    {{tall, 1000}, {large, 1005}, 0.01, large},
      {{small, 1000}, {large, 1005}, 0.01, large}, {{small, 1000}, {large, 1020}, 0.01, small},
      {{small, 1000}, {large, 1005}, 0, small},    {{small, 1000}, {large, 1000}, 0, large},
      {{small, 1000}, {large, 1005}, -1, large},   {{small, 1000}, {remapped, 1000}, 0.01, small}};
  for (const auto& row : rows) {
    for (std::vector<Candidate> candidates : {std::vector{row.a, row.b}, {row.b, row.a}}) {
      SortCandidates(candidates, row.variance);
      EXPECT_EQ(ToString(candidates[0].config), ToString(row.winner)) << &row - rows;
    }
  }
  EXPECT_EQ(EffectiveTieVariance(0), 0);
  EXPECT_EQ(EffectiveTieVariance(-1), 0.01);
  EXPECT_EQ(EffectiveTieVariance(1), 1);
}

TEST(Rank, RefusesNonsense) {
  const Tiles tiles = {{64, 64, 64}};
  EXPECT_THAT(Message(Select({H100()}, {0, 1, 1}).status()), HasSubstr("must each be 1 to"));
  EXPECT_THAT(Message(Select({H100()}, {1 << 24, 1 << 24, 1 << 24}).status()), HasSubstr("2^60"));
  EXPECT_THAT(Message(Rank({H100()}, kSquare, Tiles{{64, 0, 64}}).status()), HasSubstr("side"));
  EXPECT_THAT(Message(Rank({H100(), 0, 0}, kSquare, tiles).status()), HasSubstr("occupancy"));
}

TEST(Hash, TellsEveryFieldAndTheirOrderApart) {
  const Config base{{256, 256, 32}};
  EXPECT_EQ(Hash(base), Hash(Config{{256, 256, 32}}));
  std::vector<Config> configs(13, base);
  configs[1].tile = {128, 128, 32};
  configs[2].tile = {256, 64, 32};
  configs[3].tile = {64, 256, 32};
  configs[4].tile.k = 64;
  configs[5].workgroups = 2;
  configs[6].reduction = Reduction::kFixup;
  configs[7].mapping.chunk = 8;
  configs[8].mapping.xcc = 8;
  configs[9].mapping.wgm = -1;
  configs[10].stagger.count = 2;
  configs[11].stagger.shift = 2;
  configs[12].stagger.axis = Stagger::Axis::kColumn;
  std::set<uint64_t> hashes = {0};
  for (const Config& config : configs) EXPECT_TRUE(hashes.insert(Hash(config)).second);
}

TEST(Grid, SplitsKToFillTheDevice) {
  constexpr int64_t kAmple = int64_t{1} << 40;
  constexpr int64_t kPartial = 128 * 128 * 4;
  const struct {
    int64_t tiles, iterations, workgroups;
    Reduction reduction;
    int budget = 0;
    int64_t workspace_bytes = kAmple;
    Tile tile = {128, 128, 64};
    int occupancy = 1;
  } rows[] = {{16, 64, 128, Reduction::kParallel},
              {16, 32, 64, Reduction::kFixup},
              {16, 4, 16, Reduction::kNone},
              {100, 64, 300, Reduction::kFixup},
              {1024, 64, 293, Reduction::kFixup},
              {304, 64, 304, Reduction::kNone},
              {608, 64, 304, Reduction::kNone},
              {1216, 64, 608, Reduction::kNone, 0, kAmple, {128, 128, 64}, 2},
              // The workspace just holds the partials, and then just does not.
              {100, 64, 300, Reduction::kFixup, 0, 300 * kPartial},
              {100, 64, 100, Reduction::kNone, 0, 300 * kPartial - 1},
              // Partials over 128 MiB, and runs that end within a line, with and without a budget.
              {1024, 64, 1024, Reduction::kNone, 0, kAmple, {512, 512, 64}},
              {1024, 64, 1024, Reduction::kNone, 0, kAmple, {128, 128, 32}},
              {1024, 64, 300, Reduction::kFixup, 300, kAmple, {128, 128, 32}}};
  for (const auto& row : rows) {
    const Grid grid =
        ChooseGrid({Gfx942(), row.budget, row.occupancy, row.workspace_bytes},
                   {row.tiles * row.tile.m, row.tile.n, row.iterations * row.tile.k}, row.tile);
    EXPECT_EQ(grid.workgroups, row.workgroups) << &row - rows;
    EXPECT_EQ(grid.reduction, row.reduction) << &row - rows;
  }
}

TEST(Mapping, FollowsTheRules) {
  const auto square = [](bool a, bool b, int64_t batch = 1) {
    return Problem{4096, 4096, 8192, batch, 2, 2, a, b};
  };
  const struct {
    Problem problem;
    int64_t workgroups;
    Mapping mapping;
  } rows[] = {{square(true, false), 256, {32, 8, 16}},
              {square(false, true), 256, {32, 8, -16}},
              {square(true, true), 256, {0, 8, 1}},
              {square(true, false), 512, {0, 8, 16}},
              {square(true, false), 200, {0, 8, 16}},
              {square(false, false), 2048, {0, 0, 1}},
              {square(false, false, 2), 256, {0, 0, 1}},
              {{768, 768, 256, 2}, 18, {0, 8, 1}},
              {{409600, 256, 256}, 1600, {0, 8, 1}},
              {{409600, 256, 256, 1, 2, 2, true}, 1600, {0, 1, 1}},
              {{409600, 1024, 256}, 6400, {0, 8, 4}},
              {{512, 512, 256}, 4, {0, 0, 1}}};
  for (const Hardware& hardware : {Gfx942(), Gfx950()}) {
    for (const auto& row : rows) {
      EXPECT_EQ(ChooseMapping({hardware}, row.problem, {256, 256, 32}, row.workgroups), row.mapping)
          << &row - rows;
    }
    EXPECT_EQ(ChooseMapping({hardware}, square(false, false), {256, 256, 32}, 512).chunk, 0);
  }
}

TEST(Mapping, IsABijection) {
  const Problem problem{7, 5, 1, 2};
  for (const int wgm : {1, 2, 3, 9, -2, -4, -9}) {
    const Schedule schedule(problem, {{1, 1, 1}, 70, Reduction::kNone, {.wgm = wgm}});
    std::set<std::tuple<int64_t, int64_t, int64_t>> seen;
    for (int tile = 0; tile < 70; ++tile) {
      const auto [batch, row, column] = schedule.Place(tile);
      ASSERT_TRUE(batch < 2 && row < 7 && column < 5 && seen.emplace(batch, row, column).second);
    }
    const TilePlace second = schedule.Place(1);
    EXPECT_EQ(second.column, wgm > 1 ? 1 : 0);
    EXPECT_EQ(second.row, wgm > 1 ? 0 : 1);
  }
  for (int workgroups = 1; workgroups <= 70; ++workgroups) {
    std::vector<int64_t> all(workgroups);
    std::iota(all.begin(), all.end(), 0);
    for (const Mapping& mapping : {Mapping{0, 8}, {0, 3}, {2, 2}, {3, 8}, {4, 1}}) {
      std::vector<int64_t> ids = Ids(problem, {{1, 1, 1}, workgroups, Reduction::kFixup, mapping});
      std::ranges::sort(ids);
      ASSERT_EQ(ids, all) << ToString(mapping);
    }
  }
  EXPECT_THAT(Ids(problem, {{1, 1, 1}, 7, Reduction::kNone, {0, 3}}),
              ElementsAre(0, 3, 5, 1, 4, 6, 2));
}

TEST(Schedule, DealsEachIterationOnce) {
  const Problem problem{5, 1, 7};
  for (const Reduction reduction : {Reduction::kFixup, Reduction::kParallel}) {
    for (int workgroups = 1; workgroups <= 35; ++workgroups) {
      const Config config{{1, 1, 1}, workgroups, reduction};
      if (reduction == Reduction::kParallel && workgroups % 5 != 0) continue;
      const Schedule schedule(problem, config);
      int64_t next = 0;
      for (int id = 0; id < workgroups; ++id) {
        const int64_t start = next;
        for (int i = 0; i < schedule.PieceCount(id); ++i) {
          const Piece piece = schedule.PieceAt(id, i);
          ASSERT_EQ(piece.tile * 7 + piece.begin, next);
          ASSERT_EQ(schedule.FirstSharer(piece.tile) == id, piece.begin == 0);
          ASSERT_EQ(schedule.LastSharer(piece.tile) == id, piece.end == 7);
          next += piece.end - piece.begin;
        }
        if (reduction == Reduction::kParallel) continue;
        ASSERT_EQ(next - start, 35 / workgroups + (id < 35 % workgroups ? 1 : 0));
      }
      ASSERT_EQ(next, 35);
    }
  }
}

TEST(Stagger, FollowsTheRules) {
  const auto stagger = [](const Problem& problem, int split, int k = 64) {
    const Tile tile{128, 128, k};
    return ChooseStagger({Gfx950()}, problem, {tile, Tiling(problem, tile).tiles * split});
  };
  EXPECT_EQ(stagger({4096, 4096, 2048, 1, 2, 2, true}, 1), (Stagger{32, 0, Stagger::Axis::kRow}));
  EXPECT_EQ(stagger({4096, 4096, 2048, 2, 2, 2, true}, 1).count, 0);
  EXPECT_EQ(stagger({4096, 4096, 2048, 1, 2, 2, true}, 2).count, 0);
  EXPECT_EQ(stagger({4096, 4096, 4160, 1, 2, 2, true}, 1).count, 0);
  EXPECT_EQ(stagger({4096, 4096, 1000, 1, 2, 2, false, true}, 1, 16),
            (Stagger{8, 2, Stagger::Axis::kColumn}));
}

TEST(Simulator, ChunkingCanDeadlockAFixup) {
  const Problem problem{256, 64, 1024};
  Config config{{64, 64, 64}, 8, Reduction::kFixup};
  const Target two_slots{Gfx942(), 2};
  EXPECT_FALSE(Simulate(two_slots, problem, config).deadlocks());
  EXPECT_TRUE(CheckProgress(problem, config, 2).ok());
  EXPECT_THAT(Message(CheckProgress(problem, config, 1)), HasSubstr("on 1 slot: "));

  config.mapping = {2, 2, 1};
  EXPECT_THAT(Ids(problem, config), ElementsAre(0, 2, 1, 3, 4, 6, 5, 7));
  const Simulation stuck = Simulate(two_slots, problem, config);
  EXPECT_THAT(stuck.spinning, ElementsAre(0, 2));
  EXPECT_TRUE(std::isinf(stuck.microseconds));
  EXPECT_THAT(Message(CheckProgress(problem, config, 2)), HasSubstr("(0, 2)"));
  EXPECT_TRUE(CheckProgress(problem, config, 3).ok());

  config.mapping = {0, 2, 1};
  EXPECT_THAT(Simulate(two_slots, problem, config).spinning, ElementsAre(0, 4));
  config.reduction = Reduction::kParallel;
  EXPECT_FALSE(Simulate(two_slots, problem, config).deadlocks());
}

// Steps every workgroup by hand, with no notion of time.
std::vector<int64_t> NaiveSpinning(const Problem& problem, const Config& config, size_t slots) {
  const Schedule schedule(problem, config);
  std::set<int64_t> started;
  std::set<int64_t> resident;
  for (const int64_t next : Ids(problem, config)) {
    if (resident.size() == slots) break;
    started.insert(next);
    resident.insert(next);
    std::erase_if(resident, [&](int64_t id) {
      for (int64_t i = 1; i <= schedule.AwaitedPartials(id); ++i) {
        if (!started.contains(id + i)) return false;
      }
      return true;
    });
  }
  return {resident.begin(), resident.end()};
}

TEST(Simulator, FindsTheSameDeadlocksAsANaiveOne) {
  const Problem problem{7, 1, 5};
  int deadlocks = 0;
  for (int workgroups = 1; workgroups <= 35; ++workgroups) {
    for (const Mapping& mapping : {Mapping{}, {0, 2}, {0, 8}, {2, 2}, {3, 4}}) {
      for (int slots = 1; slots <= 9; ++slots) {
        const Config config{{1, 1, 1}, workgroups, Reduction::kFixup, mapping};
        const Simulation simulation = Simulate({Gfx942(), slots}, problem, config);
        ASSERT_EQ(simulation.spinning, NaiveSpinning(problem, config, slots)) << ToString(config);
        ASSERT_EQ(CheckProgress(problem, config, slots).ok(), !simulation.deadlocks());
        deadlocks += simulation.deadlocks() ? 1 : 0;
      }
    }
  }
  EXPECT_GT(deadlocks, 100);
}

TEST(Simulator, GivesTheEstimateInMicrosecondsWhereWavesAreEven) {
  const Tiles tile = {{128, 128, 64}};
  for (const Problem& problem : {kSquare, {2048, 1024, 4096}, {256, 256, 8192}}) {
    const double cycles = Ranking({Gfx950()}, problem, tile)[0].latency;
    const double microseconds =
        Ranking({Gfx950()}, problem, tile, {.mode = Policy::Mode::kSimulate})[0].latency;
    EXPECT_NEAR(microseconds * 1000 * Gfx950().clock_ghz / cycles, 1, 1e-9) << problem.m;
  }
}

TEST(Select, OffersOnlyWhatCanBeLaunched) {
  std::set<Reduction> reductions;
  int staggered = 0;
  Sweep([&](const Target& target, const Problem& problem) {
    for (const auto& [config, latency] :
         Ranking(target, problem, CandidateTiles(target.hardware, problem))) {
      ASSERT_TRUE(Validate(problem, config).ok()) << Validate(problem, config);
      ASSERT_TRUE(CheckProgress(problem, config, target.slots()).ok()) << ToString(config);
      ASSERT_LE(FlagCount(config), target.slots());
      ASSERT_TRUE(latency > 0 && latency < Candidate::kRejected);
      ASSERT_TRUE(config.reduction == Reduction::kNone || config.mapping.chunk == 0);
      const int count = config.stagger.count;
      ASSERT_TRUE(count <= 32 && count != 1 && (count & (count - 1)) == 0) << count;
      staggered += count > 0 ? 1 : 0;
      reductions.insert(config.reduction);
    }
  });
  EXPECT_GT(staggered, 0);
  EXPECT_THAT(reductions, ElementsAre(Reduction::kNone, Reduction::kParallel, Reduction::kFixup));
}

TEST(Select, NeitherSplitsNorStaggersWhenBatchInvariant) {
  Sweep([](const Target& target, const Problem& problem) {
    const Config config = Select(target, problem, {.batch_invariant = true}).value();
    EXPECT_EQ(config.reduction, Reduction::kNone);
    EXPECT_EQ(config.stagger.count, 0);
  });
}

TEST(Select, WakesThreadsOnlyForEnoughWork) {
  EXPECT_EQ(Select({HostCpu(4)}, {1, 64, 64, 1, 4, 2})->workgroups, 1);
  EXPECT_EQ(Select({HostCpu(4)}, {1, 3584, 1024, 1, 4, 2})->workgroups, 4);
  EXPECT_EQ(Select({HostCpu(4)}, {128, 3584, 1024, 1, 4, 4})->workgroups, 4);
}

TEST(Explain, ShowsTheWinnerFirstOnEveryDevice) {
  const std::string text = ExplainEverywhere("32,3584,1024", 2).value();
  const Tile winner = Select({Gfx942()}, {32, 3584, 1024})->tile;
  const size_t first_row = text.find("hash\n", text.find("gfx942, 304 compute units")) + 7;
  EXPECT_THAT(text.substr(first_row), ::testing::StartsWith(ToString(winner) + " "));
  for (const char* part : {"cpu, 2 compute units", "gfx950", "h100", "simulated on 304 slots"}) {
    EXPECT_THAT(text, HasSubstr(part));
  }
  EXPECT_THAT(ExplainEverywhere("16777216,16777216,1", 1, {.batch_invariant = true}).value(),
              HasSubstr("was not simulated"));
  for (const char* bad : {"", "1,2", "1,2,3,", "1,2,x", "1.5,2,3", "1,2,99999999999999999999"}) {
    EXPECT_THAT(Message(ExplainEverywhere(bad, 1).status()), HasSubstr("is not M,N,K")) << bad;
  }
  EXPECT_THAT(Message(ExplainEverywhere("1,-2,3", 1).status()), HasSubstr("must each be 1 to"));
}

}  // namespace
}  // namespace racecheck::kernels::gemm
