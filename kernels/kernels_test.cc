#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>
#include <limits>
#include <random>
#include <vector>

#include "kernels/attention/attention.h"
#include "kernels/collective/all_reduce.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/gdn/gdn.h"
#include "kernels/gemm/gemm.h"
#include "kernels/numeric.h"

namespace racecheck::kernels {
namespace {

using Floats = std::vector<float>;

void ExpectNear(const Matrix& actual, const Floats& expected) {
  EXPECT_THAT(Widen(actual), testing::Pointwise(testing::FloatNear(1e-5F), expected));
}

class KernelTest : public testing::Test {
 protected:
  Matrix Make(int64_t rows, int64_t cols, Floats values = {}) {
    values.resize(rows * cols);
    return Matrix::Dense(BufferId{1}, storage_.emplace_back(std::move(values)).data(), DType::kF32,
                         rows, cols);
  }

  // Finite values of magnitude below 1, with padding after each row.
  Matrix Random(int64_t rows, int64_t cols, DType type = DType::kF32) {
    Matrix matrix = Make(rows, cols + 3).Cols(0, cols);
    matrix.type = type;
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t c = 0; c < cols; ++c) {
        const float value = std::uniform_real_distribution<float>(-1, 1)(random_);
        if (type == DType::kF32) {
          matrix.Row(r)[c] = value;
        } else {
          matrix.Row<uint16_t>(r)[c] =
              type == DType::kBF16 ? std::bit_cast<uint32_t>(value) >> 16 : random_() & 0xBBFF;
        }
      }
    }
    return matrix;
  }

  // Every rank's result of summing one value per rank.
  Floats AllReduce(const Floats& inputs) {
    Communicator group{"group"};
    const Matrix data = Make(std::ssize(inputs), 1, inputs);
    for (size_t rank = 0; rank < inputs.size(); ++rank) group.scratch.push_back(Make(1, 1));
    for (const int phase : {0, 1}) {
      for (int rank = 0; rank < data.rows; ++rank) {
        FlatAllReduce{&group, rank, 0, data.Rows(rank, 1), data.Rows(rank, 1)}.RunOnCpu(phase);
      }
    }
    return Widen(data);
  }

  // Compares with double precision, and each row with the same row multiplied alone.
  void CheckGemm(DType type, const GemmConfig& config, int64_t m, int64_t n, int64_t k) {
    const Gemm gemm{Random(m, k), Random(n, k, type),
                    Random(m, n), true,
                    config,       Make(1, GemmWorkspaceSize(config, m, n))};
    const Floats start = Widen(gemm.out);
    const Floats weight = Widen(gemm.weight);
    Floats expected;
    for (int64_t i = 0; i < m * n; ++i) {
      double sum = start[i];
      for (int64_t c = 0; c < k; ++c) sum += double{gemm.in.Row(i / n)[c]} * weight[i % n * k + c];
      expected.push_back(static_cast<float>(sum));
    }
    gemm.RunOnCpu(0);
    ExpectNear(gemm.out, expected);
    if (config.reduction == GemmConfig::Reduction::kAtomic) return;
    const Matrix alone = Make(m, n, start);
    for (int64_t r = 0; r < m; ++r) {
      Gemm{gemm.in.Rows(r, 1), gemm.weight, alone.Rows(r, 1), true, config, gemm.workspace}
          .RunOnCpu(0);
    }
    EXPECT_EQ(Widen(alone), Widen(gemm.out));
  }

 private:
  std::deque<Floats> storage_;
  std::mt19937 random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): repeatable on purpose.
};

TEST_F(KernelTest, HalfPrecisionWidensExactly) {
  EXPECT_EQ(F16ToFloat(0x3C00), 1);
  EXPECT_EQ(F16ToFloat(0xFBFF), -65504);
  EXPECT_EQ(F16ToFloat(0x0001), 0x1p-24F);
  EXPECT_EQ(F16ToFloat(0x7C00), std::numeric_limits<float>::infinity());
  EXPECT_TRUE(std::isnan(F16ToFloat(0x7E00)));
  EXPECT_EQ(Bf16ToFloat(0xC020), -2.5F);
}

TEST_F(KernelTest, GemmIsRightAndIndependentOfTheBatch) {
  for (const DType type : {DType::kF32, DType::kF16, DType::kBF16}) {
    for (const Isa isa : {Isa::kPortable, BestIsa()}) {
      for (const GemmConfig& config : {GemmConfig{.isa = isa}, GemmConfig{.splits = 4, .isa = isa},
                                       GemmConfig{3, GemmConfig::Reduction::kAtomic, isa}}) {
        CheckGemm(type, config, 1, 1, 1);
        CheckGemm(type, config, 5, 8, 64);
        CheckGemm(type, config, 52, 7, 45);
      }
    }
  }
}

TEST_F(KernelTest, GemmDeclaresItsReduction) {
  Gemm gemm{Make(2, 64), Make(3, 64), Make(2, 3), false, {4, {}, Isa::kPortable}, Make(1, 100)};
  const Access workspace = gemm.Declare().phases[0].accesses.back();
  EXPECT_EQ(workspace.mode, Access::Mode::kWrite);
  EXPECT_EQ(workspace.region.rows * workspace.region.cols, 24);
  EXPECT_EQ(gemm.Declare().config, "portable splits=4");
  gemm.config.reduction = GemmConfig::Reduction::kAtomic;
  EXPECT_EQ(gemm.Declare().phases[0].accesses.back().addends, 5);
}

TEST_F(KernelTest, ZeroCentredNorm) {
  const Matrix out = Make(1, 2);
  RmsNorm{Make(1, 2, {3, 4}), Make(1, 2), out, 1e-6F, 1}.RunOnCpu(0);
  ExpectNear(out, {0.848528F, 1.131371F});
  RmsNorm{Make(1, 2, {3, 4}), Make(1, 2, {1, -0.5}), out, 1e-6F, 1}.RunOnCpu(0);
  ExpectNear(out, {1.697056F, 0.565685F});
}

TEST_F(KernelTest, GatedNorm) {
  const Matrix values = Make(1, 2, {3, 4});
  RmsNorm{values, Make(1, 2, {1, 1}), values, 1e-6F}.RunOnCpu(0);
  Gate{values, Make(1, 2, {1, -1})}.RunOnCpu(0);
  ExpectNear(values, {0.620324F, -0.304272F});
}

TEST_F(KernelTest, RopeTurnsOnlyItsPairs) {
  const Matrix head = Make(1, 256, {1});
  std::fill_n(head.Row(0) + 64, 192, 7.0F);
  Floats expected = Widen(head);
  expected[0] = 0.540302F;
  expected[32] = 0.841471F;
  Rope{head, Make(1, 32, Floats(32, 1)), 1, 1}.RunOnCpu(0);
  ExpectNear(head, expected);
}

TEST_F(KernelTest, AttentionIsCausalAndGrouped) {
  // Zero queries weigh all visible tokens alike. Four query heads share two cached ones.
  const Matrix out = Make(8, 1);
  Attention{Make(8, 1), Random(3, 2), Make(3, 2, {1, 10, 3, 30, 8, 80}), out, 4}.RunOnCpu(0);
  ExpectNear(out, {2, 2, 20, 20, 4, 4, 40, 40});
}

TEST_F(KernelTest, ConvSlidesItsWindow) {
  const GdnConv conv{Make(5, 1, {1, 2, 3, 4, 5}), Make(1, 4, {0.1F, 0.2F, 0.3F, 0.4F}), Make(3, 1),
                     Make(5, 1)};
  conv.RunOnCpu(0);
  ExpectNear(conv.out, {0.239475F, 0.825286F, 1.761594F, 2.857722F, 3.928055F});
  ExpectNear(conv.window, {3, 4, 5});
}

TEST_F(KernelTest, DeltaRule) {
  const Matrix zero = Make(1, 1);  // Makes alpha = beta = 0.5.
  GdnDelta delta{{1, 1, 2, 2}, Make(1, 6, {1, 0, 1, 0, 2, 4}), zero, zero, zero, zero, Make(2, 2),
                 Make(1, 2)};
  delta.RunOnCpu(0);
  ExpectNear(delta.state, {1, 2, 0, 0});
  ExpectNear(delta.out, {0.707106F, 1.414212F});
  delta.qkv = Make(1, 6, {0, 1, 3, 4, 1, -1});
  delta.RunOnCpu(0);
  ExpectNear(delta.state, {0.71F, 0.52F, 0.28F, -0.64F});
  ExpectNear(delta.out, {0.197990F, -0.452548F});
}

TEST_F(KernelTest, ConsecutiveValueHeadsShareAKeyHead) {
  EXPECT_EQ((GdnShape{.key_heads = 16, .value_heads = 32}).KeyHeadOf(17), 8);
}

TEST_F(KernelTest, GdnRowsEqualOneRowLaunches) {
  const GdnShape shape{2, 4, 5, 6};
  const int64_t channels = shape.channels();
  const Matrix in = Random(16, channels);
  const Matrix taps = Random(channels, 4);
  const Matrix gates = Random(16, 8);
  const Matrix rates = Random(2, 4);
  const auto run = [&](int64_t rows_per_launch) {
    const Matrix window = Make(3, channels);
    const Matrix mixed = Make(16, channels);
    const Matrix state = Make(20, 6);
    const Matrix out = Make(16, shape.value_width());
    for (int64_t first = 0; first < 16; first += rows_per_launch) {
      const auto rows = [&](const Matrix& all) {
        return all.Rows(first, std::min(rows_per_launch, 16 - first));
      };
      GdnConv{rows(in), taps, window, rows(mixed)}.RunOnCpu(0);
      GdnDelta{shape,
               rows(mixed),
               rows(gates).Cols(0, 4),
               rows(gates).Cols(4, 4),
               rates.Rows(0, 1),
               rates.Rows(1, 1),
               state,
               rows(out)}
          .RunOnCpu(0);
    }
    return std::vector{Widen(window), Widen(state), Widen(out)};
  };
  for (int64_t rows = 2; rows <= 16; ++rows) EXPECT_EQ(run(rows), run(1)) << rows;
}

TEST_F(KernelTest, AllReduceSumsInRankOrderFromPositiveZero) {
  EXPECT_EQ(AllReduce({0x1p24F, 1, 1, 1, 1, 1, 1, 1}), Floats(8, 16777216));
  EXPECT_EQ(AllReduce({1, 1, 1, 1, 1, 1, 1, 0x1p24F}), Floats(8, 16777224));
  EXPECT_FALSE(std::signbit(AllReduce({-0.0F, -0.0F})[0]));
}

TEST_F(KernelTest, FlatAllReduceHasTwoBarriers) {
  const Communicator group{"group", {Make(1, 4), Make(1, 4)}};
  const Launch launch(FlatAllReduce{&group, 1, 7, Make(1, 4), Make(1, 4)});
  std::vector<std::tuple<std::string, uint64_t, int>> barriers;
  for (const Phase& phase : launch.declaration().phases) {
    if (phase.then) barriers.emplace_back(phase.then->key, phase.then->round, phase.then->parties);
  }
  EXPECT_THAT(barriers,
              testing::ElementsAre(std::tuple("group.full", 7, 2), std::tuple("group.exit", 7, 2)));
  EXPECT_EQ(launch.As<FlatAllReduce>()->rank, 1);
  EXPECT_EQ(launch.As<Gemm>(), nullptr);
}

}  // namespace
}  // namespace racecheck::kernels
