#include <gtest/gtest.h>

#include <optional>

#include "tests/execute/matrix_bench.h"

namespace racecheck::execute {
namespace {

constexpr int kThreads = 128;

// One of the ISA's canonical layouts in shared memory. All its numbers are bytes.
struct Layout {
  // Of the element that is `line` along M or N, and `k` along K.
  size_t BitOf(int line, int k, int bits) const {
    const int per_unit = 128 / bits;
    int unit = 0;
    if (!is_transposed) {
      unit =
          line % 8 * swizzle + line / 8 * kStride + k / per_unit * (swizzle == 16 ? kLeading : 16);
    } else if (swizzle == 16) {
      unit = line / 8 * kStride + k % 8 * 16 + k / 8 * kLeading;
    } else {
      const int atom = swizzle / 2;
      unit = line % atom / 8 * 16 + line / atom * kLeading + k % 8 * swizzle + k / 8 * kStride;
    }
    unit += skip;
    unit ^= (unit >> 7 & (swizzle / 16 - 1)) << 4;
    return 8 * (pattern + unit) + (is_transposed ? line : k) % per_unit * bits;
  }

  // Puts the matrix there, and returns PTX that puts its descriptor in `name`.
  std::string Put(const TestMatrix& matrix, bool is_a, const std::string& name,
                  MatrixBench& bench) const {
    for (int row = 0; row < matrix.rows; ++row) {
      for (int column = 0; column < matrix.columns; ++column) {
        matrix.Put(row, column, bench.shared,
                   is_a ? BitOf(row, column, matrix.bits) : BitOf(column, row, matrix.bits));
      }
    }
    const uint64_t mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : swizzle == 32 ? 3 : 0;
    const uint64_t fields = mode << 62 | static_cast<uint64_t>(pattern >> 7 & 7) << 49 |
                            uint64_t{kStride / 16} << 32 | kLeading / 16 << 16;
    return "add.u32 %w, %s, " + std::to_string(pattern + skip) + "; shr.u32 %w, %w, 4;" +
           Line("cvt.u64.u32", {name, "%w"}) + Line("or.b64", {name, name, std::to_string(fields)});
  }

  static constexpr int kStride = 1024;
  static constexpr int kLeading = 9 * 1024;

  int swizzle = 16;
  bool is_transposed = false;
  int pattern = 0;  // Where the swizzle's pattern starts.
  int skip = 0;     // From there to the matrix.
};

struct Form {
  std::string Mnemonic() const {
    return std::string("wgmma.mma_async") + (selector >= 0 ? ".sp" : "") + ".sync.aligned.m64n" +
           std::to_string(n) + "k" + std::to_string(k) + "." + d + "." + a + "." + b +
           (a == "b1" ? ".and.popc" : "");
  }

  int n;
  int k;
  std::string d, a, b;
  std::optional<Layout> a_layout;  // Otherwise it is in registers.
  Layout b_layout;
  bool adds = true;
  int a_scale = 1;
  int b_scale = 1;
  int selector = -1;  // Unless A is sparse.
};

std::string Awaited(const std::string& line) {
  return "wgmma.fence.sync.aligned;" + line +
         "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;";
}

void ExpectNaiveProduct(Form form) {
  std::mt19937 random(form.n);
  const bool is_sparse = form.selector >= 0;
  const SparseMatrix sparse = SparseMatrix::Random(form.a, 64, form.k, random);
  TestMatrix a = is_sparse ? sparse.kept : TestMatrix::Random(form.a, 64, form.k, random);
  const TestMatrix b = TestMatrix::Random(form.b, form.k, form.n, random);
  const TestMatrix c = TestMatrix::Random(form.d, 64, form.n, random);
  MatrixBench bench(kThreads);
  const int b_start = !form.a_layout ? 0 : 32 * 1024;
  form.b_layout.pattern += b_start;
  bench.shared.resize(b_start + 32 * 1024);
  std::string ptx = form.b_layout.Put(b, /*is_a=*/false, "%q1", bench);
  if (form.a_layout) ptx += form.a_layout->Put(a, /*is_a=*/true, "%q0", bench);
  const std::string sums = bench.Add(FragmentOfC(c));
  std::vector<std::string> operands = {sums, form.a_layout ? "%q0" : bench.Add(FragmentOfA(a)),
                                       "%q1"};
  const auto add = [&](int value) { operands.push_back(std::to_string(value)); };
  if (is_sparse) operands.push_back(bench.Add(sparse.Metadata(form.selector)));
  if (is_sparse) add(form.selector);
  operands.emplace_back("%p");
  if (form.d != "s32") add(form.a_scale);
  if (form.d != "s32") add(form.b_scale);
  if (a.bits == 16 && form.a_layout) add(form.a_layout->is_transposed);
  if (a.bits == 16) add(form.b_layout.is_transposed);
  ptx += Line("setp.eq.u32", {"%p", "1", form.adds ? "1" : "0"}) +
         Awaited(Line(form.Mnemonic(), operands));
  SCOPED_TRACE(ptx);
  const Outcome outcome = bench.Run(ptx);
  EXPECT_EQ(outcome.reason, "");
  EXPECT_TRUE(outcome.strays.empty());
  if (is_sparse) a = sparse.dense;
  for (double& value : a.values) value *= form.a_scale * form.b_scale;
  const TestMatrix start = form.adds ? c : TestMatrix::Filled(form.d, 64, form.n, 0);
  EXPECT_TRUE(bench.Read(sums) == FragmentOfC(NaiveProduct(form.d, a, b, start)));
}

TEST(Wgmma, ReadsEachSwizzleInBothDirections) {
  for (const int swizzle : {16, 32, 64, 128}) {
    const int n = swizzle == 128 ? 136 : 40;
    ExpectNaiveProduct({n, 16, "f32", "f16", "f16", Layout{swizzle}, {swizzle, true}});
    ExpectNaiveProduct({n, 16, "f32", "bf16", "bf16", Layout{swizzle, true}, {swizzle}});
  }
}

TEST(Wgmma, StartsInsideAPattern) {
  ExpectNaiveProduct({16, 16, "f32", "f16", "f16", {}, {.swizzle = 128, .skip = 96}});
  ExpectNaiveProduct({16, 16, "f32", "f16", "f16", {}, {.swizzle = 128, .pattern = 384}});
}

TEST(Wgmma, MultipliesEachType) {
  ExpectNaiveProduct({256, 16, "f16", "f16", "f16", {}, {128}});
  ExpectNaiveProduct({8, 8, "f32", "tf32", "tf32", {}, {32}});
  ExpectNaiveProduct({24, 32, "f32", "e4m3", "e5m2", Layout{64}, {}});
  ExpectNaiveProduct({48, 32, "s32", "s8", "u8", {}, {64}});
  ExpectNaiveProduct({16, 256, "s32", "b1", "b1", Layout{}, {128}});
}

TEST(Wgmma, Scales) {
  ExpectNaiveProduct({.n = 16, .k = 16, .d = "f32", .a = "f16", .b = "f16", .adds = false});
  ExpectNaiveProduct({.n = 16, .k = 16, .d = "f32", .a = "f16", .b = "f16", .a_scale = -1});
  ExpectNaiveProduct({.n = 16, .k = 8, .d = "f32", .a = "tf32", .b = "tf32", .b_scale = -1});
}

TEST(Wgmma, MultipliesSparseMatrices) {
  ExpectNaiveProduct({.n = 24,
                      .k = 32,
                      .d = "f32",
                      .a = "f16",
                      .b = "f16",
                      .b_layout = {128, true},
                      .selector = 1});
  ExpectNaiveProduct({.n = 16,
                      .k = 64,
                      .d = "s32",
                      .a = "s8",
                      .b = "s8",
                      .a_layout = Layout{32},
                      .b_layout = {64},
                      .selector = 0});
}

constexpr std::string_view kSmallProduct = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16";

// The first warp to finish overwrites B, with no barrier.
TEST(Wgmma, WaitsUntilTheWholeGroupHasRead) {
  const TestMatrix a = TestMatrix::Filled("f16", 64, 16, 1);
  MatrixBench bench(kThreads);
  const std::string ptx =
      Layout{32}.Put(TestMatrix::Filled("f16", 16, 8, 1), /*is_a=*/false, "%q1", bench);
  const std::string sums = bench.AddEmpty(4);
  bench.Run(ptx +
            Awaited(Line(kSmallProduct, {sums, bench.Add(FragmentOfA(a)), "%q1", "0, 1, 1, 0"})) +
            "cvt.u64.u32 %q0, %s; cvta.shared.u64 %q0, %q0; st.u32 [%q0], 0;");
  EXPECT_EQ(bench.Read(sums), FragmentOfC(TestMatrix::Filled("f32", 64, 8, 16)));
}

TEST(Wgmma, ChecksWhatADescriptorNames) {
  MatrixBench bench(kThreads);
  const std::string r = bench.AddEmpty(4);
  const Outcome outcome =
      bench.Run(Line(kSmallProduct, {r, bench.AddEmpty(4), "0x800040", "0, 1, 1, 0"}));
  ASSERT_EQ(outcome.strays.size(), 1);
  EXPECT_EQ(outcome.strays[0].address, 2048);
}

TEST(Wgmma, RefusesOtherScales) {
  MatrixBench bench(kThreads);
  const std::string r = bench.AddEmpty(4);
  EXPECT_EQ(bench.Run(Line(kSmallProduct, {r, "%q0", "%q1", "0, 2, 1, 0, 0"})).ending,
            Ending::kUnsupported);
}

}  // namespace
}  // namespace racecheck::execute
