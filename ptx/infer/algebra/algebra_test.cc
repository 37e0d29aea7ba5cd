#include <gtest/gtest.h>

#include <random>

#include "ptx/infer/algebra/expr.h"
#include "ptx/infer/algebra/solver.h"

namespace racecheck::footprint {
namespace {

// An expression, with its value at each point of a small box, worked out in plain arithmetic.
struct Sample {
  Expr expr;
  std::vector<int64_t> values;
};

constexpr int kSide = 12;

TEST(AlgebraTest, SimplifiesWithoutChangingAValue) {
  std::mt19937 random(1);
  for (int round = 0; round < 150; ++round) {
    Algebra m;
    const Expr x = m.Variable({0, kSide - 1});
    const Expr y = m.Variable({-3, kSide - 4});
    std::vector<Sample> samples = {{x, {}}, {y, {}}};
    for (int point = 0; point < kSide * kSide; ++point) {
      samples[0].values.push_back(point % kSide);
      samples[1].values.push_back(point / kSide - 3);
    }
    for (int step = 0; step < 12; ++step) {
      const Sample a = samples[random() % samples.size()];
      const Sample b = samples[random() % samples.size()];
      const int64_t c = 1 + random() % (random() % 2 == 0 ? 8 : 300);
      const auto add = [&](Expr expr, auto value_of) {
        samples.push_back({expr, {}});
        for (size_t i = 0; i < a.values.size(); ++i) {
          samples.back().values.push_back(value_of(a.values[i], b.values[i]));
        }
      };
      const auto byte = [&](Expr e) { return m.Wrap(e, 8, /*is_signed=*/false); };
      using V = int64_t;
      switch (random() % 10) {
        case 0:
          add(m.Add(m.Add(a.expr, b.expr, c % 9 - 4), c),
              [&](V p, V q) { return p + q * (c % 9 - 4) + c; });
          break;
        case 1:
          add(m.Divide(m.Scale(a.expr, c), 256), [&](V p, V) { return p * c >> 8; });
          break;
        case 2:
          add(m.Divide(a.expr, c), [&](V p, V) { return (p - (p % c + c) % c) / c; });
          break;
        case 3:
          add(m.Modulo(a.expr, c), [&](V p, V) { return (p % c + c) % c; });
          break;
        case 4:
          add(m.Wrap(m.Multiply(a.expr, b.expr), 8, /*is_signed=*/true),
              [](V p, V q) { return ((p * q + 128) & 255) - 128; });
          break;
        case 5:
          add(m.Minimum(a.expr, b.expr), [](V p, V q) { return std::min(p, q); });
          break;
        case 6:
          add(byte(m.Bitwise(Kind::kAnd, a.expr, m.Constant(c), 8)),
              [&](V p, V) { return p & c & 255; });
          break;
        case 7:
          add(byte(m.Bitwise(Kind::kXor, m.Scale(a.expr, 4), b.expr, 8)),
              [](V p, V q) { return (4 * p ^ q) & 255; });
          break;
        case 8:
          add(m.Select(m.AtMost(a.expr, m.Add(b.expr, 2)), a.expr, m.Constant(c)),
              [&](V p, V q) { return p <= q + 2 ? p : c; });
          break;
        default:
          add(m.Select(m.Or(m.Zero(a.expr), m.Not(m.NotNegative(b.expr))), b.expr, a.expr),
              [](V p, V q) { return p == 0 || q < 0 ? q : p; });
      }
    }
    for (int point = 0; point < kSide * kSide; ++point) {
      std::vector<Expr> values;
      values.reserve(samples.size());
      std::vector<Expr*> roots;
      roots.reserve(samples.size());
      for (const Sample& sample : samples) roots.push_back(&values.emplace_back(sample.expr));
      m.Replace({{x, m.Constant(point % kSide)}, {y, m.Constant(point / kSide - 3)}}, roots);
      for (size_t i = 0; i < samples.size(); ++i) {
        const int64_t expected = samples[i].values[point];
        ASSERT_EQ(values[i], m.Constant(expected)) << "round " << round << ", step " << i;
        ASSERT_TRUE((Range{expected, expected}.Within(samples[i].expr->range)))
            << "round " << round;
      }
    }
  }
}

TEST(AlgebraTest, SeesDivisionInAMultiplicationOnlyWhereItIsOne) {
  Algebra m;
  const Expr small = m.Variable({0, 1000});
  EXPECT_EQ(m.Divide(m.Scale(small, 9363), 65536), m.Divide(small, 7));
  const Expr large = m.Variable({0, 20000});  // 13,110 is the first that differs.
  EXPECT_NE(m.Divide(m.Scale(large, 9363), 65536), m.Divide(large, 7));
}

TEST(SolverTest, ClipsABoundWhoseRowsInterleaveToTheirCommonStride) {
  const Region bound = {-2400, 2, {{1 << 20, 12}, {1 << 20, 20}}};
  const Region kept = {0, 2, {{100, 4}}};
  EXPECT_TRUE(ClipBound(bound, {0, 399}) == std::vector{kept});
}

}  // namespace
}  // namespace racecheck::footprint
