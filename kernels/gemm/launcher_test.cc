#include "kernels/gemm/launcher.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/executor.h"
#include "kernels/gemm/selector.h"
#include "kernels/numeric.h"
#include "kernels/proof.h"

namespace racecheck::kernels::gemm {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Bytes = std::vector<uint8_t>;
using Floats = std::vector<float>;

// For a problem of 11x29x150, so 9 ragged tiles of 10 iterations.
constexpr Tile kTile = {4, 12, 16};
const Config kConfigs[] = {
    {kTile, 9},
    {kTile, 3, Reduction::kNone, {0, 2, -2}, {4, 1, Stagger::Axis::kColumn}},
    {kTile, 27, Reduction::kParallel, {2, 4, 2}},
    {kTile, 4, Reduction::kFixup, {0, 0, 2}, {2, 2}},
    {kTile, 36, Reduction::kFixup, {0, 8, 1}},
    {kTile, 90, Reduction::kFixup},
    {kTile, 18, Reduction::kAtomic},
};

std::vector<Isa> Isas() {
  std::vector<Isa> isas = {Isa::kPortable, Isa::kAvx2, Isa::kAvx512};
  std::erase_if(isas, [](Isa isa) { return isa > BestIsa(); });
  return isas;
}

std::vector<int32_t> FlagsOf(const Operands& operands) {
  const int32_t* flags = operands.flags.Row<int32_t>(0);
  return {flags, flags + operands.flags.cols};
}

std::string Refusal(const Operands& operands, const Config& config,
                    const LaunchOptions& options = {}) {
  return std::string(Prepare(operands, config, options).status().message());
}

std::vector<Gemm> Launches(const Operands& operands, const Config& config,
                           const LaunchOptions& options = {}) {
  return Prepare(operands, config, options).value();
}

Floats Compute(const Operands& operands, const Config& config, const LaunchOptions& options = {},
               int threads = 1) {
  for (const Gemm& gemm : Launches(operands, config, options)) {
    EXPECT_TRUE(RunAlone(Launch(gemm), threads));
  }
  return Widen(operands.out);
}

class LauncherTest : public ::testing::Test {
 protected:
  // Rows are padded and unaligned, but the last ends where its allocation does.
  Matrix Make(int64_t rows, int64_t cols, DType type = DType::kF32) {
    Bytes& bytes = memory_.emplace_back(rows * (cols + 3) * SizeOf(type));
    const auto id = static_cast<BufferId>(memory_.size());
    return Matrix::Dense(id, bytes.data(), type, rows, cols + 3).Cols(3, cols);
  }

  // Each has a size between 1/4 and 1.
  Matrix Random(int64_t rows, int64_t cols, DType type = DType::kF32) {
    const Matrix matrix = Make(rows, cols, type);
    for (int64_t i = 0; i < rows * cols; ++i) {
      const uint32_t bits = (random_() & 0x807FFFFF) | (125 + random_() % 2) << 23;
      if (type == DType::kF32) {
        matrix.Row(i / cols)[i % cols] = std::bit_cast<float>(bits);
      } else {
        matrix.Row<uint16_t>(i / cols)[i % cols] =
            type == DType::kBF16 ? bits >> 16 : (bits & 0x83FF) | 0x3800;
      }
    }
    return matrix;
  }

  Operands WithScratch(Operands operands, const Config& config) {
    operands.workspace = Random(1, WorkspaceFloats(config));
    operands.flags = Make(1, FlagCount(config), DType::kI32);
    return operands;
  }

  Operands RandomOperands(const Problem& size, const Config& config, bool accumulate = false,
                          DType type = DType::kF32) {
    return WithScratch(
        {Random(size.m, size.k), Random(size.n, size.k, type), Random(size.m, size.n), accumulate},
        config);
  }

  void ExpectRight(const Operands& op, const Config& config, Isa isa, int threads) {
    const Floats start = Widen(op.out);
    const Floats weight = Widen(op.weight);
    const Floats out = Compute(op, config, {.isa = isa}, threads);
    const int64_t n = op.out.cols;
    const int64_t k = op.in.cols;
    for (int64_t i = 0; i < std::ssize(out); ++i) {
      const float* in = op.in.Row(i / n);
      const float* weights = weight.data() + i % n * k;
      double sum = op.accumulate ? start[i] : 0;
      for (int64_t c = 0; c < k; ++c) sum += double{in[c]} * weights[c];
      ASSERT_NEAR(out[i], sum, 1e-4) << ToString(isa) << " " << ToString(config) << " at " << i;
    }
    EXPECT_THAT(FlagsOf(op), Each(0));
  }

  std::mt19937 random_;
  std::vector<Bytes> memory_;
};

TEST_F(LauncherTest, EveryKindOfConfigIsRight) {
  for (const Config& config : kConfigs) {
    for (const bool accumulate : {false, true}) {
      for (const int threads : {1, 3}) {
        ExpectRight(RandomOperands({11, 29, 150}, config, accumulate), config, BestIsa(), threads);
      }
    }
  }
}

// The shapes reach each height of microkernel, copied and in place, and several blocks of K.
TEST_F(LauncherTest, EveryMicrokernelIsRight) {
  for (const Isa isa : Isas()) {
    for (const DType type : {DType::kF32, DType::kF16, DType::kBF16}) {
      for (const Problem& size : {Problem{1, 1, 1},
                                  {1, 13, 1040},
                                  {2, 7, 530},
                                  {3, 6, 529},
                                  {4, 5, 48},
                                  {27, 8, 512},
                                  {70, 7, 1100}}) {
        const Config config{{256, 256, 64}, 1};
        ExpectRight(RandomOperands(size, config, false, type), config, isa, 1);
      }
    }
  }
}

TEST_F(LauncherTest, RunsWhatTheSelectorChoosesForAnyDevice) {
  for (const Target& target : {Target{HostCpu(3)}, {Gfx942()}, {Gfx950(), 7}, {H100(), 5}}) {
    for (const Problem& size : {Problem{1, 40, 4200}, {70, 150, 300}}) {
      const Config config = Select(target, size).value();
      ExpectRight(RandomOperands(size, config, false, DType::kBF16), config, BestIsa(), 2);
    }
  }
}

TEST_F(LauncherTest, BitsDoNotDependOnThreads) {
  for (const Config& config : kConfigs) {
    if (config.reduction == Reduction::kAtomic) continue;
    const Operands op = RandomOperands({11, 29, 150}, config);
    const Floats alone = Compute(op, config);
    for (const int threads : {2, 5}) EXPECT_EQ(Compute(op, config, {}, threads), alone);
  }
}

TEST_F(LauncherTest, ABatchInvariantRowHasTheSameBitsEverywhere) {
  const Operands all = RandomOperands({140, 26, 1100}, {}, false, DType::kBF16);
  for (const Isa isa : Isas()) {
    const auto rows = [&](const Target& target, const Policy& policy, int first, int count) {
      const Operands op{all.in.Rows(first, count), all.weight, Make(count, 26)};
      const Config config = Select(target, ProblemOf(op), policy).value();
      return Compute(WithScratch(op, config), config, {.isa = isa}, 2);
    };
    const Floats whole = rows({HostCpu(1)}, {.batch_invariant = true}, 0, 140);
    const auto expected = [&](int first, int count) {
      return Floats(whole.begin() + first * 26, whole.begin() + (first + count) * 26);
    };
    for (const Target& target : {Target{HostCpu(1)}, {HostCpu(4)}, {Gfx942()}}) {
      for (const auto& [first, count] : {std::pair{139, 1}, {1, 2}, {5, 7}, {3, 33}}) {
        EXPECT_EQ(rows(target, {.batch_invariant = true}, first, count), expected(first, count));
      }
    }
  }
}

TEST_F(LauncherTest, OtherwiseARowsBitsCanChangeWithTheBatch) {
  const Operands all = RandomOperands({64, 16, 4096}, {});
  const auto first_row = [&](int batch, const Policy& policy) {
    const Operands op{all.in.Rows(0, batch), all.weight, Make(batch, 16)};
    const Config config = Select({Gfx942(), 4}, ProblemOf(op), policy).value();
    Compute(WithScratch(op, config), config);
    const std::string rounding = Launches(WithScratch(op, config), config)[0].Declare().config;
    return std::pair(Widen(op.out.Rows(0, 1)), rounding);
  };
  EXPECT_NE(first_row(1, {}).first, first_row(64, {}).first);
  EXPECT_NE(first_row(1, {}).second, first_row(64, {}).second);
  EXPECT_EQ(first_row(1, {.batch_invariant = true}), first_row(64, {.batch_invariant = true}));
}

// 2^24 + 1 rounds back to 2^24, so the result tells the order of the additions.
TEST_F(LauncherTest, PartialsAreAddedInOrderAndAStaggerRotatesTheSum) {
  const auto sum = [&](const Floats& terms, const Config& config) {
    const Operands op = WithScratch({Make(2, 3), Make(1, 3), Make(2, 1)}, config);
    for (int row = 0; row < 2; ++row) std::ranges::copy(terms, op.in.Row(row));
    std::fill_n(op.weight.Row(0), 3, 1.0F);
    return Compute(op, config, {}, 3);
  };
  for (const Reduction reduction : {Reduction::kParallel, Reduction::kFixup}) {
    EXPECT_THAT(sum({0x1p24F, 1, 1}, {{1, 1, 1}, 6, reduction}), Each(16777216.0F));
    EXPECT_THAT(sum({1, 1, 0x1p24F}, {{1, 1, 1}, 6, reduction}), Each(16777218.0F));
  }
  EXPECT_THAT(sum({0x1p24F, 1, 1}, {.tile = {1, 1, 1}, .workgroups = 2, .stagger = {2}}),
              ElementsAre(16777216.0F, 16777218.0F));
}

TEST_F(LauncherTest, AtomicBitsDependOnWhoFinishesFirst) {
  const Operands op{Make(1, 3), Make(1, 3), Make(1, 1), true};
  std::ranges::copy(Floats{0x1p24F, 1, 1}, op.in.Row(0));
  std::fill_n(op.weight.Row(0), 3, 1.0F);
  const Gemm gemm = Launches(op, {{1, 1, 1}, 3, Reduction::kAtomic}).at(0);
  EXPECT_EQ(gemm.Declare().phases[0].accesses[2].addends, 4);
  for (const auto& [first, expected] : {std::pair{0, 16777216.0F}, {1, 16777218.0F}}) {
    *op.out.Row(0) = 0;
    LocalMemory local;
    for (int i = 0; i < 3; ++i) gemm.RunStep((first + i) % 3, 0, local);
    EXPECT_EQ(*op.out.Row(0), expected);
  }
}

TEST_F(LauncherTest, EachLaunchAndEachStepTouchesJustWhatItDeclares) {
  for (const Config& config : kConfigs) {
    for (const bool accumulate : {false, true}) {
      SCOPED_TRACE(ToString(config));
      memory_.clear();
      const Operands op = RandomOperands({11, 29, 150}, config, accumulate,
                                         accumulate ? DType::kBF16 : DType::kF32);
      std::vector<std::span<std::byte>> memory;
      memory.reserve(memory_.size());
      for (Bytes& bytes : memory_) memory.push_back(std::as_writable_bytes(std::span(bytes)));
      for (const Gemm& gemm : Launches(op, config)) EXPECT_EQ(Disprove(Launch(gemm), memory), "");
    }
  }
}

TEST_F(LauncherTest, EachPartialIsGuardedByAFlagOfItsOwn) {
  for (const Config& config : kConfigs) {
    if (config.reduction != Reduction::kFixup) continue;
    const Gemm gemm = Launches(RandomOperands({11, 29, 150}, config), config).at(0);
    std::multiset<std::pair<int64_t, int64_t>> posted;
    std::multiset<std::pair<int64_t, int64_t>> awaited;
    std::set<int64_t> flags;
    for (int workgroup = 0; workgroup < gemm.Workgroups(); ++workgroup) {
      for (const Step& step : gemm.DeclareWorkgroup(workgroup)) {
        for (const Access& access : step.accesses) {
          if (access.role != std::string("workspace")) continue;
          const bool writes = access.mode == Access::Mode::kWrite;
          ASSERT_TRUE(writes ? step.post.has_value() : step.wait.has_value());
          const int64_t flag = (writes ? *step.post : step.wait->flag).offset_bytes;
          (writes ? posted : awaited).emplace(flag, access.region.offset_bytes);
          flags.insert(flag);
        }
      }
    }
    EXPECT_EQ(posted, awaited);
    EXPECT_EQ(flags.size(), posted.size());
    EXPECT_GE(flags.size(), 3);
  }
}

TEST_F(LauncherTest, AStaleFlagLetsTheNextLaunchTakeAnOldPartial) {
  const Config config = SplitConfig({2, 8, 32}, Reduction::kFixup, 4).value();
  Operands op = RandomOperands({2, 8, 32}, config);
  const Floats right = Compute(op, config);
  EXPECT_EQ(Compute(op, config, {.mistake = Mistake::kStaleFlags}), right);
  EXPECT_THAT(FlagsOf(op), ElementsAre(0, 1, 1, 1));
  op.in = Random(2, 32);
  const Floats stale = Compute(op, config);
  EXPECT_NE(stale, Compute(WithScratch(op, config), config));
}

TEST_F(LauncherTest, AFlagThatIsNeverSetEndsByTheWatchdog) {
  const Config config = SplitConfig({2, 8, 32}, Reduction::kFixup, 4).value();
  const Gemm gemm =
      Launches(RandomOperands({2, 8, 32}, config), config, {.mistake = Mistake::kFlagsNeverSet})
          .at(0);
  Watchdog watchdog(std::chrono::milliseconds(20));
  watchdog.BeginWork();
  EXPECT_FALSE(Executor(2, watchdog).Run(Launch(gemm)));
  EXPECT_TRUE(watchdog.fired());
}

TEST_F(LauncherTest, RefusesWhatItCannotRun) {
  const Config chunked{{1, 1, 1}, 8, Reduction::kFixup, {2, 2, 1}};
  const Operands op = RandomOperands({4, 1, 2}, chunked);
  EXPECT_THAT(Refusal(op, chunked, {.slots = 2}), HasSubstr("deadlocks on 2 slots"));
  EXPECT_EQ(Refusal(op, chunked, {.slots = 3}), "");
  EXPECT_THAT(Refusal(op, {{1, 1, 1}, 4}, {.mistake = Mistake::kStaleFlags}),
              HasSubstr("uses no flags"));

  const std::pair<Config, const char*> configs[] = {
      {{{1, 1, 1}, 9, Reduction::kFixup}, "1 to 8 workgroups"},
      {{{1, 1, 1}, 3}, "takes a reduction"},
      {{{1, 1, 1}, 6, Reduction::kParallel}, "same number of workgroups"},
      {{{1, 1, 1}, 4, Reduction::kNone, {0, 0, 0}}, "wgm"},
      {{{1, 1, 1}, 4, Reduction::kNone, {}, {2, 64}}, "shift"}};
  for (const auto& [config, why] : configs) EXPECT_THAT(Refusal(op, config), HasSubstr(why));

  const auto with = [&](Matrix Operands::* field, const Matrix& matrix) {
    Operands changed = op;
    changed.*field = matrix;
    return Refusal(changed, chunked);
  };
  EXPECT_THAT(with(&Operands::workspace, Make(1, 7)),
              HasSubstr("8 floats of workspace, and has 7"));
  EXPECT_THAT(with(&Operands::flags, {}), HasSubstr("8 flags, and has 0"));
  EXPECT_THAT(with(&Operands::weight, Make(1, 3)), HasSubstr("[4, 2] by weights [1, 3]"));
  EXPECT_THAT(with(&Operands::in, Make(4, 2, DType::kBF16)), HasSubstr("fp32 input"));
}

}  // namespace
}  // namespace racecheck::kernels::gemm
