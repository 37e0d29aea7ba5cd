#include <gtest/gtest.h>

#include <cmath>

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

TestMatrix InContainers(const Form& form, TestMatrix matrix) {
  if (matrix.type != "e2m1" || form.before.find("f8f6f4") == std::string::npos) return matrix;
  matrix.bits = 8;
  matrix.shift = 2;
  return matrix;
}

void ExpectNaiveProduct(const Form& form) {
  SCOPED_TRACE(form.Mnemonic());
  std::mt19937 random(form.k);
  const TestMatrix a = InContainers(form, TestMatrix::Random(form.a, form.m, form.k, random));
  const TestMatrix b = InContainers(form, TestMatrix::Random(form.b, form.k, 8, random));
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
  for (const auto& [m, k] : {std::pair(8, 16), {16, 16}, {16, 32}}) {
    ExpectNaiveProduct({m, k, "s32", "s8", "s8", "s32"});
    ExpectNaiveProduct({m, k, "s32", "u8", "s8", "s32", ".satfinite"});
    ExpectNaiveProduct({m, k, "s32", "u8", "u8", "s32"});
    ExpectNaiveProduct({m, 2 * k, "s32", "s4", "u4", "s32"});
    ExpectNaiveProduct({m, 8 * k, "s32", "b1", "b1", "s32", "", ".and.popc"});
  }
}

TEST(Mma, MultipliesDoubles) {
  for (const auto& [m, k] : {std::pair(8, 4), {16, 4}, {16, 8}, {16, 16}}) {
    ExpectNaiveProduct({m, k, "f64", "f64", "f64", "f64"});
  }
}

TEST(Mma, MultipliesNarrowFloatsInBytes) {
  ExpectNaiveProduct({16, 32, "f32", "e2m1", "e3m2", "f32", ".kind::f8f6f4"});
  ExpectNaiveProduct({16, 32, "f16", "e2m3", "e4m3", "f16", ".kind::f8f6f4"});
}

TEST(Mma, CountsBitsThatDiffer) {
  std::mt19937 random(1);
  const TestMatrix a = TestMatrix::Random("b1", 16, 256, random);
  const TestMatrix b = TestMatrix::Random("b1", 256, 8, random);
  const TestMatrix c = TestMatrix::Random("s32", 16, 8, random);
  TestMatrix d = c;
  for (int i = 0; i < 16 * 8; ++i) {
    for (int k = 0; k < 256; ++k) d.values[i] += a.at(i / 8, k) != b.at(k, i % 8);
  }
  EXPECT_EQ(Multiply({16, 256, "s32", "b1", "b1", "s32", "", ".xor.popc"}, a, b, c),
            FragmentOfC(d));
}

// The first register of D, where all elements of each matrix are alike.
uint64_t ProductOf(const Form& form, double a, double b, double c) {
  return Multiply(form, TestMatrix::Filled(form.a, form.m, form.k, a),
                  TestMatrix::Filled(form.b, form.k, 8, b),
                  TestMatrix::Filled(form.c, form.m, 8, c))[0][0];
}

TEST(Mma, WrapsOrSaturatesIntegers) {
  const Form wraps = {16, 32, "s32", "u8", "s8", "s32"};
  const Form saturates = {16, 32, "s32", "u8", "s8", "s32", ".satfinite"};
  EXPECT_EQ(ProductOf(wraps, 255, 127, INT32_MAX), 0x7fffffffU + 32 * 255 * 127);
  EXPECT_EQ(ProductOf(saturates, 255, 127, INT32_MAX - 1), 0x7fffffff);
  EXPECT_EQ(ProductOf(saturates, 255, -128, INT32_MIN + 1), 0x80000000);
}

TEST(Mma, GivesOneNan) {
  EXPECT_EQ(ProductOf({16, 16, "f32", "f16", "f16", "f32"}, INFINITY, 0, 1), 0x7fffffff);
  EXPECT_EQ(ProductOf({16, 16, "f16", "f16", "f16", "f16"}, INFINITY, -1, INFINITY), 0x7fff7fff);
}

TEST(Mma, RoundsSumsOfHalvesOnce) {
  // Halves are 2 apart here, so each product alone would be lost.
  EXPECT_EQ(ProductOf({16, 16, "f16", "f16", "f16", "f16"}, 0.5, 1, 2048), 0x68046804);
}

TEST(Mma, SumsFromCInRisingOrder) {
  std::mt19937 random(1);
  const auto rough = [&](std::string_view type, int rows, int columns) {
    TestMatrix matrix = TestMatrix::Filled(type, rows, columns, 0);
    for (double& value : matrix.values) {
      value =
          std::ldexp(static_cast<int>(random() % 2047) - 1023, -static_cast<int>(random() % 24));
    }
    return matrix;
  };
  const TestMatrix a = rough("f16", 16, 16);
  const TestMatrix b = rough("f16", 16, 8);
  const TestMatrix c = rough("f32", 16, 8);
  TestMatrix d = c;
  for (int i = 0; i < 16 * 8; ++i) {
    for (int k = 0; k < 16; ++k)
      d.values[i] = std::fmaf(a.at(i / 8, k), b.at(k, i % 8), d.values[i]);
  }
  EXPECT_NE(FragmentOfC(d), FragmentOfC(NaiveProduct("f32", a, b, c)));
  EXPECT_EQ(Multiply({16, 16, "f32", "f16", "f16", "f32"}, a, b, c), FragmentOfC(d));
}

TEST(Mma, MayOverwriteItsMultiplicands) {
  std::mt19937 random(1);
  const TestMatrix a = TestMatrix::Random("f16", 16, 16, random);
  const TestMatrix b = TestMatrix::Random("f16", 16, 8, random);
  MatrixBench bench;
  const std::string r = bench.Add(FragmentOfA(a));
  bench.Run(
      Line(Form{16, 16, "f32", "f16", "f16", "f32"}.Mnemonic(),
           {r, r, bench.Add(FragmentOfB(b)), "{0f00000000, 0f00000000, 0f00000000, 0f00000000}"}));
  EXPECT_EQ(bench.Read(r),
            FragmentOfC(NaiveProduct("f32", a, b, TestMatrix::Filled("f32", 16, 8, 0))));
}

// The four products of m8n8k4 are kept one above the other.
void ExpectProductsOfQuadPairs(const std::string& a_layout, const std::string& b_layout,
                               const std::string& d_type, const std::string& c_type) {
  std::mt19937 random(1);
  const TestMatrix a = TestMatrix::Random("f16", 32, 4, random);
  const TestMatrix b = TestMatrix::Random("f16", 16, 8, random);
  const TestMatrix c = TestMatrix::Random(c_type, 32, 8, random);
  TestMatrix d = TestMatrix::Filled(d_type, 32, 8, 0);
  for (int i = 0; i < 32 * 8; ++i) {
    d.values[i] = c.values[i];
    for (int k = 0; k < 4; ++k) d.values[i] += a.at(i / 8, k) * b.at(i / 64 * 4 + k, i % 8);
  }
  const auto product_of = [](int lane) { return lane % 16 / 4; };
  const auto high = [](int lane) { return lane < 16 ? 0 : 4; };
  const auto sums = [&](const TestMatrix& matrix) {
    return Distribute(matrix, 8, [&](int lane, int i) {
      const int top = 8 * product_of(lane) + high(lane);
      if (matrix.type == "f16") return Cell{top + lane % 4, i};
      return Cell{top + (lane & 1) + (i & 2), (i & 4) + (lane & 2) + (i & 1)};
    });
  };
  MatrixBench bench;
  const std::string left = bench.Add(Distribute(a, 4, [&](int lane, int i) {
    const int top = 8 * product_of(lane) + high(lane);
    return a_layout == "row" ? Cell{top + lane % 4, i} : Cell{top + i, lane % 4};
  }));
  const std::string right = bench.Add(Distribute(b, 4, [&](int lane, int i) {
    const int top = 4 * product_of(lane);
    return b_layout == "row" ? Cell{top + lane % 4, high(lane) + i}
                             : Cell{top + i, high(lane) + lane % 4};
  }));
  const std::string result = bench.AddEmpty(d_type == "f16" ? 4 : 8);
  const std::string line = Line(
      "mma.sync.aligned.m8n8k4." + a_layout + "." + b_layout + "." + d_type + ".f16.f16." + c_type,
      {result, left, right, bench.Add(sums(c))});
  EXPECT_EQ(bench.Run(line).reason, "");
  EXPECT_EQ(bench.Read(result), sums(d)) << line;
}

TEST(Mma, MultipliesInQuadPairs) {
  ExpectProductsOfQuadPairs("row", "col", "f16", "f16");
  ExpectProductsOfQuadPairs("col", "row", "f32", "f32");
  ExpectProductsOfQuadPairs("row", "row", "f32", "f16");
}

void ExpectSparseProduct(const Form& form, int selector) {
  SCOPED_TRACE(form.Mnemonic());
  std::mt19937 random(form.k);
  const SparseMatrix a = SparseMatrix::Random(form.a, 16, form.k, random);
  const TestMatrix b = TestMatrix::Random(form.b, form.k, 8, random);
  const TestMatrix c = TestMatrix::Random(form.c, 16, 8, random);
  MatrixBench bench;
  const std::string sums = bench.Add(FragmentOfC(c));
  const std::string line = Line("mma.sp::ordered_metadata" + form.Mnemonic().substr(3),
                                {sums, bench.Add(FragmentOfA(a.kept)), bench.Add(FragmentOfB(b)),
                                 sums, bench.Add(a.Metadata(selector)), std::to_string(selector)});
  EXPECT_EQ(bench.Run(line).reason, "");
  EXPECT_EQ(bench.Read(sums), FragmentOfC(NaiveProduct(form.d, a.dense, b, c)));
}

TEST(Mma, MultipliesSparseMatrices) {
  ExpectSparseProduct({16, 16, "f16", "f16", "f16", "f16"}, 3);
  ExpectSparseProduct({16, 32, "f32", "bf16", "bf16", "f32"}, 1);
  ExpectSparseProduct({16, 8, "f32", "tf32", "tf32", "f32"}, 2);
  ExpectSparseProduct({16, 16, "f32", "tf32", "tf32", "f32"}, 0);
  ExpectSparseProduct({16, 64, "f32", "e4m3", "e5m2", "f32"}, 0);
  ExpectSparseProduct({16, 32, "s32", "s8", "u8", "s32"}, 1);
  ExpectSparseProduct({16, 64, "s32", "s8", "s8", "s32"}, 0);
  ExpectSparseProduct({16, 64, "s32", "u4", "s4", "s32"}, 0);
  ExpectSparseProduct({16, 128, "s32", "s4", "s4", "s32"}, 0);
}

// A's factors are in the upper pair of each four lanes, and B's in the second lane. They are the
// last bytes of those registers, and all the other bytes differ from them at random.
void ExpectScaledProduct(const Form& form, int blocks) {
  SCOPED_TRACE(form.Mnemonic());
  std::mt19937 random(blocks);
  TestMatrix a = InContainers(form, TestMatrix::Random(form.a, 16, form.k, random));
  TestMatrix b = InContainers(form, TestMatrix::Random(form.b, form.k, 8, random));
  const TestMatrix c = TestMatrix::Random("f32", 16, 8, random);
  const bool has_fraction = form.after == ".ue4m3";
  TestMatrix codes = TestMatrix::Filled("u8", 32, 4, 0);
  for (double& code : codes.values) code = has_fraction ? 48 + random() % 16 : 125 + random() % 4;
  const auto factor = [&](int lane, int k) {
    const auto code = static_cast<int>(codes.at(lane, 4 - blocks + k * blocks / form.k));
    return has_fraction ? std::ldexp(8 + code % 8, code / 8 - 10) : std::ldexp(1, code - 127);
  };
  MatrixBench bench;
  const std::string sums = bench.Add(FragmentOfC(c));
  const std::string factors =
      bench.Add(Distribute(codes, 4, [](int lane, int i) { return Cell{lane, i}; }));
  const std::string byte = "{" + std::to_string(4 - blocks);
  const std::string line =
      Line(form.Mnemonic(), {sums, bench.Add(FragmentOfA(a)), bench.Add(FragmentOfB(b)), sums,
                             factors, byte + ", 1}", factors, byte + ", 1}"});
  for (int k = 0; k < form.k; ++k) {
    for (int m = 0; m < 16; ++m) a.at(m, k) *= factor(m % 8 * 4 + 2 + m / 8, k);
    for (int n = 0; n < 8; ++n) b.at(k, n) *= factor(n * 4 + 1, k);
  }
  EXPECT_EQ(bench.Run(line).reason, "");
  EXPECT_EQ(bench.Read(sums), FragmentOfC(NaiveProduct("f32", a, b, c)));
}

TEST(Mma, ScalesBlocks) {
  ExpectScaledProduct(
      {16, 32, "f32", "e4m3", "e2m1", "f32", ".kind::mxf8f6f4.block_scale", ".ue8m0"}, 1);
  ExpectScaledProduct({16, 64, "f32", "e2m1", "e2m1", "f32", ".kind::mxf4.block_scale", ".ue8m0"},
                      2);
  ExpectScaledProduct(
      {16, 64, "f32", "e2m1", "e2m1", "f32", ".kind::mxf4nvf4.block_scale.scale_vec::4X", ".ue4m3"},
      4);
}

TEST(Mma, NamesWhatItRefuses) {
  const std::string two = "{%w, %w}";
  const std::string four = "{%w, %w, %w, %w}";
  for (const std::string form : {
           "m16n8k16.col.row.f32.f16.f16.f32",
           "m16n8k32.row.col.f32.f16.f16.f32",
           "m16n8k16.row.col.f32.f16.bf16.f32",
           "m16n8k16.row.col.s32.f16.f16.s32",
           "m16n8k16.row.col.satfinite.f32.f16.f16.f32",
           "m16n8k32.row.col.f32.e3m2.e3m2.f32",
           "m16n8k32.row.col.kind::mxf8f6f4.f32.e4m3.e4m3.f32",
           "m16n8k256.row.col.s32.b1.b1.s32",
           "m16n16k16.row.col.f32.f16.f16.f32",
       }) {
    const std::string mnemonic = "mma.sync.aligned." + form;
    EXPECT_EQ(MatrixBench().Run(Line(mnemonic, {four, four, two, four})).reason,
              "racecheck does not interpret `" + mnemonic + "`");
  }
}

}  // namespace
}  // namespace racecheck::execute
