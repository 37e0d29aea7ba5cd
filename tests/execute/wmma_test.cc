#include <gtest/gtest.h>

#include "tests/execute/matrix_bench.h"

namespace racecheck::execute {
namespace {

// Each matrix gets this much of the shared memory.
constexpr int kSpan = 4096;

// A matrix in memory, with a gap after each line unless it has the default stride.
struct Stored {
  int Stride() const {
    return (layout == "row" ? matrix.columns : matrix.rows) + (has_gaps ? 256 / matrix.bits : 0);
  }
  void PutInto(std::vector<uint8_t>& bytes) const {
    for (int row = 0; row < matrix.rows; ++row) {
      for (int column = 0; column < matrix.columns; ++column) {
        const int index = layout == "row" ? row * Stride() + column : column * Stride() + row;
        matrix.Put(row, column, bytes, 8 * offset + index * matrix.bits);
      }
    }
  }
  std::string Transfer(const std::string& action, const std::string& shape,
                       const std::string& fragment) const {
    std::vector<std::string> operands = {fragment, "[%s+" + std::to_string(offset) + "]"};
    if (action == "store.d") std::swap(operands[0], operands[1]);
    if (has_gaps) operands.push_back(std::to_string(Stride()));
    return Line("wmma." + action + ".sync.aligned." + layout + shape + ".shared." + matrix.type,
                operands);
  }

  TestMatrix matrix;
  std::string layout;
  int offset = 0;
  bool has_gaps = false;
};

struct Form {
  int m, n, k;
  std::string d, ab, c;
  std::string modifiers;
};

void ExpectNaiveProduct(const Form& form, const std::string& first, const std::string& second) {
  const auto [m, n, k] = std::tuple(form.m, form.n, form.k);
  const std::string shape =
      ".m" + std::to_string(m) + "n" + std::to_string(n) + "k" + std::to_string(k);
  std::mt19937 random(m);
  const Stored a = {TestMatrix::Random(form.ab, m, k, random), first, 0, /*has_gaps=*/true};
  const Stored b = {TestMatrix::Random(form.ab, k, n, random), second, kSpan};
  const Stored c = {TestMatrix::Random(form.c, m, n, random), second, 2 * kSpan};
  const Stored d = {NaiveProduct(form.d, a.matrix, b.matrix, c.matrix), first, 3 * kSpan,
                    /*has_gaps=*/true};
  const int register_bits = form.ab == "f64" ? 64 : 32;
  MatrixBench bench(32, register_bits);
  bench.shared.resize(size_t{4} * kSpan);
  const auto fragment = [&](const Stored& stored, bool is_multiplicand) {
    const TestMatrix& matrix = stored.matrix;
    const size_t needed = matrix.values.size() * matrix.bits / 32 / register_bits;
    return bench.AddEmpty(is_multiplicand && matrix.type == "f16" ? 8 : needed);
  };
  const std::vector<std::string> operands = {fragment(d, false), fragment(a, true),
                                             fragment(b, true), fragment(c, false)};
  for (const Stored* stored : {&a, &b, &c}) stored->PutInto(bench.shared);
  std::vector<uint8_t> expected = bench.shared;
  d.PutInto(expected);
  const std::string multiplicands = form.ab == "f16" ? "" : "." + form.ab + "." + form.ab;
  const std::string ptx = a.Transfer("load.a", shape, operands[1]) +
                          b.Transfer("load.b", shape, operands[2]) +
                          c.Transfer("load.c", shape, operands[3]) +
                          Line("wmma.mma" + form.modifiers + ".sync.aligned." + first + "." +
                                   second + shape + "." + form.d + multiplicands + "." + form.c,
                               operands) +
                          d.Transfer("store.d", shape, operands[0]);
  SCOPED_TRACE(ptx);
  const Outcome outcome = bench.Run(ptx);
  EXPECT_EQ(outcome.reason, "");
  EXPECT_TRUE(outcome.strays.empty());
  EXPECT_TRUE(bench.shared == expected);
  if (m == 16) {
    EXPECT_EQ(bench.Read(operands[0]), FragmentOfC(d.matrix));
  }
}

TEST(Wmma, MultipliesInEachShapeAndLayout) {
  for (const auto& [first, second] : {std::pair("row", "col"), {"col", "row"}}) {
    for (const int m : {8, 16, 32}) {
      ExpectNaiveProduct({m, 256 / m, 16, "f32", "f16", "f16"}, first, second);
      ExpectNaiveProduct({m, 256 / m, 16, "f16", "f16", "f32"}, first, second);
      ExpectNaiveProduct({m, 256 / m, 16, "f32", "bf16", "f32"}, first, second);
      ExpectNaiveProduct({m, 256 / m, 16, "s32", "s8", "s32"}, first, second);
    }
    ExpectNaiveProduct({16, 16, 8, "f32", "tf32", "f32"}, first, second);
    ExpectNaiveProduct({8, 8, 4, "f64", "f64", "f64"}, first, second);
  }
  ExpectNaiveProduct({8, 8, 32, "s32", "u4", "s32"}, "row", "col");
  ExpectNaiveProduct({8, 8, 128, "s32", "b1", "s32", ".and.popc"}, "row", "col");
}

// So a program can convert between them element by element.
TEST(Wmma, OrdersSumsOfBothTypesAlike) {
  for (const int m : {8, 16, 32}) {
    const std::string shape = ".m" + std::to_string(m) + "n" + std::to_string(256 / m) + "k16";
    std::mt19937 random(m);
    const Stored wide = {TestMatrix::Random("f32", m, 256 / m, random), "row"};
    Stored narrow = {TestMatrix::Filled("f16", m, 256 / m, 0), "col", 1024};
    narrow.matrix.values = wide.matrix.values;
    MatrixBench bench;
    bench.shared.resize(2048);
    wide.PutInto(bench.shared);
    std::vector<uint8_t> expected = bench.shared;
    narrow.PutInto(expected);
    bench.Run(wide.Transfer("load.c", shape, bench.AddEmpty(8)) +
              "cvt.rn.f16x2.f32 %r0, %r1, %r0; cvt.rn.f16x2.f32 %r1, %r3, %r2;"
              "cvt.rn.f16x2.f32 %r2, %r5, %r4; cvt.rn.f16x2.f32 %r3, %r7, %r6;" +
              narrow.Transfer("store.d", shape, "{%r0, %r1, %r2, %r3}"));
    EXPECT_TRUE(bench.shared == expected) << shape;
  }
}

TEST(Wmma, ChecksEachLine) {
  MatrixBench bench;
  const Outcome outcome = bench.Run(Line("wmma.store.d.sync.aligned.row.m16n16k16.global.f32",
                                         {"[%bytes]", bench.AddEmpty(8), "20"}));
  ASSERT_EQ(outcome.strays.size(), 1);
  EXPECT_TRUE(outcome.strays[0].writes);
  EXPECT_EQ(outcome.strays[0].size, 64);
}

TEST(Wmma, RefusesTypesOfOtherShapes) {
  MatrixBench bench;
  const std::string mnemonic = "wmma.load.a.sync.aligned.row.m16n16k16.shared.tf32";
  EXPECT_EQ(bench.Run(Line(mnemonic, {bench.AddEmpty(8), "[%s]"})).reason,
            "racecheck does not interpret `" + mnemonic + "`");
}

}  // namespace
}  // namespace racecheck::execute
