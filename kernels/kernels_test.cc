#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "kernels/attention/attention.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/executor.h"
#include "kernels/gdn/gdn.h"
#include "kernels/moe/moe.h"
#include "kernels/testing.h"

namespace racecheck::kernels {
namespace {

void ExpectNear(const Matrix& actual, const Floats& expected) {
  EXPECT_THAT(Widen(actual), testing::Pointwise(testing::FloatNear(1e-5F), expected));
}

template <Kernel K>
void RunAll(const std::vector<K>& kernels) {
  for (const K& kernel : kernels) ASSERT_TRUE(RunAlone(Launch(kernel), 2));
}

class KernelTest : public testing::Test, public TestMemory {};

TEST_F(KernelTest, HalfPrecisionWidensExactly) {
  EXPECT_EQ(F16ToFloat(0x3C00), 1);
  EXPECT_EQ(F16ToFloat(0xFBFF), -65504);
  EXPECT_EQ(F16ToFloat(0x0001), 0x1p-24F);
  EXPECT_EQ(F16ToFloat(0x7C00), std::numeric_limits<float>::infinity());
  EXPECT_TRUE(std::isnan(F16ToFloat(0x7E00)));
  EXPECT_EQ(Bf16ToFloat(0xC020), -2.5F);
}

TEST_F(KernelTest, HalfPrecisionRoundsToNearestEven) {
  for (uint16_t bits = 0; bits < 0x7BFF; ++bits) {
    const float halfway = (F16ToFloat(bits) + F16ToFloat(bits + 1)) / 2;
    ASSERT_EQ(FloatToF16(-F16ToFloat(bits)), bits | 0x8000);
    ASSERT_EQ(FloatToF16(halfway), bits + bits % 2);
    ASSERT_EQ(FloatToF16(std::nextafter(halfway, 1e9F)), bits + 1);
  }
  EXPECT_EQ(FloatToF16(65520), 0x7C00);
  EXPECT_EQ(Bf16ToFloat(FloatToBf16(257)), 256);
  EXPECT_EQ(Bf16ToFloat(FloatToBf16(259)), 260);
  EXPECT_TRUE(std::isnan(Bf16ToFloat(FloatToBf16(NAN))) && std::isnan(F16ToFloat(FloatToF16(NAN))));
}

TEST_F(KernelTest, ExpIsWithinTwoUlp) {
  for (int step = -110'000; step <= 90'000; ++step) {
    const float x = static_cast<float>(step) * 0.001F;
    const auto expected = static_cast<float>(std::exp(double{x}));
    ASSERT_LE(std::abs(std::bit_cast<int32_t>(Exp(x)) - std::bit_cast<int32_t>(expected)), 2) << x;
  }
  EXPECT_EQ(Exp(0), 1);
  EXPECT_EQ(Exp(-INFINITY), 0);
  EXPECT_EQ(Exp(INFINITY), INFINITY);
  EXPECT_TRUE(std::isnan(Exp(NAN)));
}

// One row takes the vectorised loop, and one column the scalar one.
TEST_F(KernelTest, AGatesBitsDoNotDependOnItsShape) {
  const Matrix gate = Dense(1, 100);
  const Matrix row = Make(1, 100, Floats(100, 1));
  const Matrix column = Make(100, 1, Floats(100, 1));
  Gate{row, gate}.RunOnCpu();
  Gate{column, gate.Reshaped(1)}.RunOnCpu();
  EXPECT_EQ(Widen(row), Widen(column));
}

TEST_F(KernelTest, ZeroCentredNorm) {
  const Matrix out = Make(1, 2);
  RmsNorm{Make(1, 2, {3, 4}), Make(1, 2), out, 1e-6F, 1}.RunOnCpu();
  ExpectNear(out, {0.848528F, 1.131371F});
  RmsNorm{Make(1, 2, {3, 4}), Make(1, 2, {1, -0.5}), out, 1e-6F, 1}.RunOnCpu();
  ExpectNear(out, {1.697056F, 0.565685F});
}

TEST_F(KernelTest, GatedNorm) {
  const Matrix values = Make(1, 2, {3, 4});
  RmsNorm{values, Make(1, 2, {1, 1}), values, 1e-6F}.RunOnCpu();
  Gate{values, Make(1, 2, {1, -1})}.RunOnCpu();
  ExpectNear(values, {0.620324F, -0.304272F});
}

TEST_F(KernelTest, RopeTurnsOnlyItsPairs) {
  const Matrix head = Make(1, 256, {1});
  std::fill_n(head.Row(0) + 64, 192, 7.0F);
  Floats expected = Widen(head);
  expected[0] = 0.540302F;
  expected[32] = 0.841471F;
  Rope{head, Make(1, 32, Floats(32, 1)), 1, 1}.RunOnCpu();
  ExpectNear(head, expected);
}

TEST_F(KernelTest, AttentionIsCausalAndGrouped) {
  // Zero queries weigh all visible tokens alike. Four query heads share two cached ones.
  const Matrix out = Make(8, 1);
  RunAll<Attention>({{Make(8, 1), Random(3, 2), Make(3, 2, {1, 10, 3, 30, 8, 80}), out, 4}});
  ExpectNear(out, {2, 2, 20, 20, 4, 4, 40, 40});
}

TEST_F(KernelTest, TheRouterKeepsTheLikeliestAndBreaksTiesDownwards) {
  const Route route{Make(3, 4, {0, 1, 2, 3, 5, 0, 5, 5, NAN}), Make(3, 2, {}, DType::kI32),
                    Make(3, 2)};
  route.RunOnCpu();
  EXPECT_THAT(std::vector(route.chosen.Row<int32_t>(0), route.chosen.Row<int32_t>(3)),
              testing::ElementsAre(2, 3, 0, 2, 0, 1));
  ExpectNear(route.weights.Rows(0, 2), {0.268941F, 0.731059F, 0.5, 0.5});
}

TEST_F(KernelTest, ConvSlidesItsWindow) {
  const Matrix window = Make(1, 3);
  const Matrix out = Make(5, 1);
  RunAll(PlanGdnConv({1, 1, 0, 1, 4}, {.rows = 5}, Make(5, 1, {1, 2, 3, 4, 5}),
                     Make(1, 4, {0.1F, 0.2F, 0.3F, 0.4F}), window, out));
  ExpectNear(out, {0.239475F, 0.825286F, 1.761594F, 2.857722F, 3.928055F});
  ExpectNear(window, {3, 4, 5});
}

TEST_F(KernelTest, DeltaRule) {
  const Matrix gates = Make(2, 16);
  GdnGates{Make(2, 1), Make(2, 1), Make(1, 1), Make(1, 1), gates}.RunOnCpu();
  ExpectNear(gates.Cols(0, 2), {0.5, 0.5, 0.5, 0.5});
  const Matrix states = Make(3, 4);
  const Matrix out = Make(2, 2);
  RunAll(PlanGdnDelta({1, 1, 2, 2}, {.rows = 2, .destinations = std::vector{1, 2}},
                      Make(2, 6, {1, 0, 1, 0, 2, 4, 0, 1, 3, 4, 1, -1}), gates, states, out));
  ExpectNear(states, {0, 0, 0, 0, 1, 2, 0, 0, 0.71F, 0.52F, 0.28F, -0.64F});
  ExpectNear(out, {0.707106F, 1.414212F, 0.197990F, -0.452548F});
}

TEST_F(KernelTest, ConsecutiveValueHeadsShareAKeyHead) {
  EXPECT_EQ((GdnShape{.key_heads = 16, .value_heads = 32}).KeyHeadOf(17), 8);
}

TEST_F(KernelTest, GdnRowsEqualOneRowRequests) {
  // With 64 heads the gates of only 8 rows fit a request.
  for (const GdnShape& shape : {GdnShape{2, 4, 5, 6, 4}, {1, 2, 32, 32, 2}, {8, 64, 2, 1, 8}}) {
    const Matrix in = Random(40, shape.channels());
    const Matrix taps = Random(shape.channels(), shape.taps);
    const Matrix gates = Random(40, shape.gate_width());
    const Matrix windows = Random(17, shape.window_size());
    const Matrix states = Random(17, shape.state_size());
    const Matrix mixed = Make(40, shape.channels());
    const Matrix out = Make(40, shape.value_width());
    std::vector<int> slots(16);
    std::iota(slots.begin(), slots.end(), 1);
    const auto run = [&](const GdnRun& rows, uint32_t flags = 0) {
      RunAll(PlanGdnConv(shape, rows, in, taps, windows, mixed));
      std::vector<GdnDelta> deltas = PlanGdnDelta(shape, rows, mixed, gates, states, out);
      for (GdnDelta& delta : deltas) delta.request.words[14] |= flags;
      RunAll(deltas);
    };
    // Clears what it returns, but for the first state.
    const auto take = [&] {
      const std::vector results = {Widen(windows), Widen(states), Widen(out)};
      for (const Matrix& matrix : {windows.Rows(1, 16), states.Rows(1, 16), out})
        Zero{matrix}.RunOnCpu();
      return results;
    };
    take();
    for (const int first : {0, 21}) {
      for (int rows = 1; rows <= 16; ++rows) {
        for (int r = 0; r < rows; ++r) {
          for (const Matrix& all : {windows, states})
            Copy{all.Rows(r, 1), all.Rows(r + 1, 1)}.RunOnCpu();
          run({first + r, 1, r, r + 1});
        }
        const std::vector<Floats> one_by_one = take();
        const GdnRun together{first, rows, 0, 0, std::span(slots).first(rows)};
        run(together);
        EXPECT_TRUE(take() == one_by_one) << rows;
        run(together, gdn::kReuseFirstRow);
        EXPECT_EQ(take() == one_by_one, rows == 1) << rows;
      }
    }
  }
}

gdn::Request TestRequest(gdn::Phase phase, int64_t rows, int64_t value_heads = 32) {
  return {.phase = phase,
          .state_size = 128,
          .value_heads = value_heads,
          .key_heads = 16,
          .channels = 8192,
          .taps = 4,
          .state = {{5, 6}, 0x1000},
          .flags = gdn::kSeparateState | (phase == gdn::Phase::kConv ? gdn::kStripMode : 0),
          .rows = rows};
}

std::vector<gdn::BankAddress> FourDestinations() {
  return {{{5, 6}, 0x500000}, {{5, 6}, 0x600000}, {{5, 6}, 0x700000}, {{5, 6}, 0x800000}};
}

TEST(GdnRequest, Words) {
  using enum gdn::Phase;
  const gdn::Encoded four = gdn::Encode(TestRequest(kDelta, 4), FourDestinations());
  EXPECT_EQ(four.words, (gdn::Words{0x10200402, 0, 0, 0, 0, 0, 0, 0, 0, 0x60005, 0, 0x1000,
                                    0x3DB504F3, 4096, 4 << 21 | 1 << 7, 2560}));
  EXPECT_EQ(four.extension, (gdn::Words{0x500000, 0x600000, 0x700000, 0x800000}));
  EXPECT_EQ(gdn::Decoded(four).first_row(), 0);
  EXPECT_EQ(gdn::Decoded(four).rows(), 4);
  const gdn::Encoded none = gdn::Encode(TestRequest(kDelta, 0));
  EXPECT_EQ(none.words, gdn::Encode(TestRequest(kDelta, 1)).words);
  EXPECT_EQ(std::pair(none.words[14] >> 21, none.words[15]), std::pair(0U, 640U));
  EXPECT_EQ(gdn::Decoded(none).rows(), 1);
  EXPECT_EQ(gdn::Encode(TestRequest(kConv, 4)).words[15], 4096);
  const gdn::Words conv = gdn::Encode(TestRequest(kConv, 1)).words;
  EXPECT_EQ((std::array{conv[1], conv[2], conv[14] >> 21, conv[15]}),
            (std::array{256U, 4U, 0U, 1024U}));
  static_assert(gdn::GateStrideBytes(32) == 256 && gdn::GateStrideBytes(33) == 320 &&
                gdn::GateStrideBytes(64) == 512);
  constexpr gdn::Scratch kScratch = gdn::PlaceScratch(4);
  static_assert(kScratch.carried == 16 && kScratch.staging == 13 && kScratch.scalars == 16);
}

TEST(GdnRequest, Refusals) {
  using enum gdn::Phase;
  using Change = void (*)(gdn::Request&);
  const auto refused = [](gdn::Request request, Change change = nullptr) {
    if (change != nullptr) change(request);
    return !gdn::Refusal(request, gdn::Addressing::kTiled).empty();
  };
  for (const gdn::Phase phase : {kConv, kDelta}) {
    EXPECT_FALSE(refused(TestRequest(phase, 16)));
    EXPECT_FALSE(refused(TestRequest(phase, 4), [](gdn::Request& r) { r.first_row = 28; }));
    for (const Change change : std::initializer_list<Change>{
             [](gdn::Request& r) { r.rows = 17; }, [](gdn::Request& r) { r.first_row = 30; },
             [](gdn::Request& r) { r.phase = kInvalid; },
             [](gdn::Request& r) { r.state_size = 48; },
             [](gdn::Request& r) { r.state_size = 288; }, [](gdn::Request& r) { r.key_heads = 0; },
             [](gdn::Request& r) { r.value_heads = 256; }, [](gdn::Request& r) { r.key_heads = 5; },
             [](gdn::Request& r) { r.type = DType::kBF16; },
             [](gdn::Request& r) { r.output.bank.y = 1; }}) {
      EXPECT_TRUE(refused(TestRequest(phase, 4), change));
    }
  }
  for (const Change change : std::initializer_list<Change>{
           [](gdn::Request& r) { r.flags = 0; }, [](gdn::Request& r) { r.channels = 40; },
           [](gdn::Request& r) { r.taps = 1; }, [](gdn::Request& r) { r.taps = 9; }}) {
    EXPECT_TRUE(refused(TestRequest(kConv, 4), change));
  }
  EXPECT_TRUE(refused(TestRequest(kDelta, 2), [](gdn::Request& r) { r.state_size = 160; }));
  for (const int rows : {8, 9, 16}) EXPECT_EQ(refused(TestRequest(kDelta, rows, 64)), rows > 8);

  std::vector<gdn::BankAddress> places = FourDestinations();
  EXPECT_EQ(gdn::ExtensionRefusal(TestRequest(kDelta, 4), places), "");
  for (const int rows : {0, 1}) {
    EXPECT_NE(gdn::ExtensionRefusal(TestRequest(kDelta, rows), std::span(places).first(rows)), "");
  }
  for (const gdn::BankAddress& bad : {gdn::BankAddress{{7, 6}, 1}, {{5, 7}, 1}, {{5, 6}, 0}}) {
    places[2] = bad;
    EXPECT_NE(gdn::ExtensionRefusal(TestRequest(kDelta, 4), places), "");
  }
}

}  // namespace
}  // namespace racecheck::kernels
