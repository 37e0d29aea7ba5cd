// The layouts here are those of the PTX ISA's sections "Matrix Fragments for mma".
#include <gtest/gtest.h>

#include "tests/execute/matrix_bench.h"

namespace racecheck::execute {
namespace {

struct Form {
  int m;
  int k;
  std::string d, a, b, c;
  std::string before;  // Modifiers before the types, and after them.
  std::string after;

  std::string Mnemonic() const {
    return "mma.sync.aligned.m" + std::to_string(m) + "n8k" + std::to_string(k) + ".row.col" +
           before + "." + d + "." + a + "." + b + "." + c + after;
  }
};

// A lane has runs of `run` neighbours along K.
int RunOf(const TestMatrix& matrix) { return std::max(32 / matrix.bits, 1); }

Registers FragmentOfA(const TestMatrix& a) {
  const int run = RunOf(a);
  return Distribute(a, a.rows * a.columns / 32, [&](int lane, int i) {
    return Cell{lane / 4 + i / run % 2 * 8, lane % 4 * run + i % run + i / (2 * run) * 4 * run};
  });
}

Registers FragmentOfB(const TestMatrix& b) {
  const int run = RunOf(b);
  return Distribute(b, b.rows / 4, [&](int lane, int i) {
    return Cell{lane % 4 * run + i % run + i / run * 4 * run, lane / 4};
  });
}

Registers FragmentOfC(const TestMatrix& c) {
  return Distribute(c, c.rows / 4, [](int lane, int i) {
    return Cell{lane / 4 + (i < 2 ? 0 : 8), lane % 4 * 2 + i % 2};
  });
}

Registers Multiply(const Form& form, const TestMatrix& a, const TestMatrix& b,
                   const TestMatrix& c) {
  MatrixBench bench(32, form.a == "f64" ? 64 : 32);
  const std::string sums = bench.Add(FragmentOfC(c));
  const std::string d = form.d == form.c ? sums : bench.AddEmpty(form.d == "f16" ? 2 : 4);
  const std::string line =
      Line(form.Mnemonic(), {d, bench.Add(FragmentOfA(a)), bench.Add(FragmentOfB(b)), sums});
  EXPECT_EQ(bench.Run(line).reason, "");
  return bench.Read(d);
}

void ExpectNaiveProduct(const Form& form) {
  SCOPED_TRACE(form.Mnemonic());
  std::mt19937 random(form.k);
  const TestMatrix a = TestMatrix::Random(form.a, form.m, form.k, random);
  const TestMatrix b = TestMatrix::Random(form.b, form.k, 8, random);
  const TestMatrix c = TestMatrix::Random(form.c, form.m, 8, random);
  EXPECT_EQ(Multiply(form, a, b, c), FragmentOfC(NaiveProduct(form.d, a, b, c)));
}

TEST(Mma, MultipliesFloats) {
  for (const int k : {8, 16}) {
    ExpectNaiveProduct({16, k, "f16", "f16", "f16", "f16"});
    ExpectNaiveProduct({16, k, "f32", "f16", "f16", "f32"});
    ExpectNaiveProduct({16, k, "f32", "bf16", "bf16", "f32"});
    ExpectNaiveProduct({16, k / 2, "f32", "tf32", "tf32", "f32"});
    ExpectNaiveProduct({16, 2 * k, "f32", "e4m3", "e5m2", "f32"});
    ExpectNaiveProduct({16, 2 * k, "f16", "e5m2", "e4m3", "f16"});
  }
}

TEST(Mma, MultipliesIntegers) {
  for (const auto& [m, k] : {std::pair(16, 16), {16, 32}}) {
    ExpectNaiveProduct({m, k, "s32", "s8", "s8", "s32"});
    ExpectNaiveProduct({m, k, "s32", "u8", "s8", "s32", ".satfinite"});
    ExpectNaiveProduct({m, k, "s32", "u8", "u8", "s32"});
    ExpectNaiveProduct({m, 2 * k, "s32", "s4", "u4", "s32"});
    ExpectNaiveProduct({m, 8 * k, "s32", "b1", "b1", "s32", "", ".and.popc"});
  }
}

}  // namespace
}  // namespace racecheck::execute
