#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "tests/execute/matrix_bench.h"

namespace racecheck::execute {
namespace {

// The lane `row` of the warp names a row of 16 bytes that starts here.
int OffsetOfRow(int row) { return row * 11 % 32 * 32; }

// Lanes beyond the rows hold an address that is neither in bounds nor aligned.
std::string RowAddresses(int count) {
  return "mul.lo.u32 %w, %t, 11; and.b32 %w, %w, 31; mad.lo.u32 %w, %w, 32, %s;"
         "setp.ge.u32 %p, %t, " +
         std::to_string(8 * count) +
         "; @%p mov.u32 %w, 0x7654321; cvt.u64.u32 %q0, %w; cvta.shared.u64 %q0, %q0;";
}

// Where half `i` of a lane's register `matrix` is in shared memory.
int OffsetOf(int matrix, int lane, int i, bool transposes) {
  Cell cell = {lane / 4, lane % 4 * 2 + i};
  if (transposes) std::swap(cell.row, cell.column);
  return OffsetOfRow(8 * matrix + cell.row) + 2 * cell.column;
}

struct Form {
  std::string Mnemonic(const std::string& opcode) const {
    return opcode + ".sync.aligned.m8n8.x" + std::to_string(count) + (transposes ? ".trans" : "") +
           (is_generic ? "" : ".shared") + ".b16";
  }
  std::string Address() const { return is_generic ? "[%q0]" : "[%w]"; }

  int count;
  bool transposes;
  bool is_generic;
};

std::vector<Form> AllForms() {
  std::vector<Form> forms;
  for (const int count : {1, 2, 4}) {
    for (int bits = 0; bits < 4; ++bits) forms.push_back({count, bits % 2 == 1, bits >= 2});
  }
  return forms;
}

TEST(MatrixMoves, LoadsTheRowsThatLanesName) {
  for (const Form& form : AllForms()) {
    SCOPED_TRACE(form.Mnemonic("ldmatrix"));
    MatrixBench bench;
    for (uint16_t at = 0; at < 1024; at += 2) std::memcpy(&bench.shared[at], &at, 2);
    const std::string r = bench.AddEmpty(form.count);
    const Outcome outcome =
        bench.Run(RowAddresses(form.count) + Line(form.Mnemonic("ldmatrix"), {r, form.Address()}));
    ASSERT_EQ(outcome.reason, "");
    EXPECT_TRUE(outcome.strays.empty());
    Registers expected(form.count);
    for (int matrix = 0; matrix < form.count; ++matrix) {
      for (int lane = 0; lane < 32; ++lane) {
        expected[matrix].push_back(OffsetOf(matrix, lane, 0, form.transposes) |
                                   OffsetOf(matrix, lane, 1, form.transposes) << 16);
      }
    }
    EXPECT_EQ(bench.Read(r), expected);
  }
}

TEST(MatrixMoves, StoresOnlyTheRowsThatLanesName) {
  for (const Form& form : AllForms()) {
    SCOPED_TRACE(form.Mnemonic("stmatrix"));
    MatrixBench bench;
    Registers registers(form.count, std::vector<uint64_t>(32));
    std::vector<uint8_t> expected = bench.shared;
    for (int i = 0; i < 64 * form.count; ++i) {
      const uint16_t value = 257 * i + 1;
      registers[i / 64][i / 2 % 32] |= uint64_t{value} << i % 2 * 16;
      std::memcpy(&expected[OffsetOf(i / 64, i / 2 % 32, i % 2, form.transposes)], &value, 2);
    }
    const Outcome outcome =
        bench.Run(RowAddresses(form.count) +
                  Line(form.Mnemonic("stmatrix"), {form.Address(), bench.Add(registers)}));
    ASSERT_EQ(outcome.reason, "");
    EXPECT_TRUE(outcome.strays.empty());
    EXPECT_EQ(bench.shared, expected);
  }
}

TEST(MatrixMoves, TransposesARegisterInPlace) {
  std::mt19937 random(1);
  const TestMatrix matrix = TestMatrix::Random("u16", 8, 8, random);
  MatrixBench bench;
  const std::string r = bench.Add(
      Distribute(matrix, 2, [](int lane, int i) { return Cell{lane / 4, lane % 4 * 2 + i}; }));
  ASSERT_EQ(bench.Run("movmatrix.sync.aligned.m8n8.trans.b16 %r0, %r0;").reason, "");
  EXPECT_EQ(bench.Read(r), Distribute(matrix, 2, [](int lane, int i) {
              return Cell{lane % 4 * 2 + i, lane / 4};
            }));
}

// Its rows go where RowAddresses has them.
void PutRows(const TestMatrix& matrix, MatrixBench& bench) {
  for (int i = 0; i < matrix.rows * 16; ++i) {
    matrix.Put(i / 16, i % 16, bench.shared, 8 * OffsetOfRow(i / 16) + i % 16 * matrix.bits);
  }
}

// The layouts of bytes follow CuTe's copy traits.
TEST(MatrixMoves, LoadsBytesTransposed) {
  std::mt19937 random(1);
  for (const std::string type : {"u8", "u4"}) {
    TestMatrix matrix = TestMatrix::Random(type, 32, 16, random);
    MatrixBench bench;
    PutRows(matrix, bench);
    const std::string r = bench.AddEmpty(4);
    const std::string format = type == "u8" ? "b8" : "b8x16.b4x16_p64";
    bench.Run(RowAddresses(4) +
              Line("ldmatrix.sync.aligned.m16n16.x2.trans.shared." + format, {r, "[%w]"}));
    matrix.bits = 8;
    EXPECT_EQ(bench.Read(r), Distribute(matrix, 16, [](int lane, int i) {
                return Cell{i / 8 * 16 + lane % 4 * 4 + i % 4, lane / 4 + i / 4 % 2 * 8};
              }));
  }
}

TEST(MatrixMoves, GivesSixBitsAByte) {
  std::mt19937 random(1);
  TestMatrix matrix = TestMatrix::Random("u8", 8, 16, random);
  MatrixBench bench;
  for (int bit = 0; bit < 8 * 96; ++bit) {
    const uint64_t value = matrix.CodeAt(bit / 96, bit % 96 / 6) >> bit % 6 & 1;
    bench.shared[OffsetOfRow(bit / 96) + bit % 96 / 8] |= value << bit % 8;
  }
  for (double& value : matrix.values) value = static_cast<int>(value) % 64;
  const std::string r = bench.AddEmpty(1);
  bench.Run(RowAddresses(1) +
            Line("ldmatrix.sync.aligned.m8n16.x1.shared.b8x16.b6x16_p32", {r, "[%w]"}));
  EXPECT_EQ(bench.Read(r), Distribute(matrix, 4, [](int lane, int i) {
              return Cell{lane / 4, lane % 4 * 4 + i};
            }));
}

TEST(MatrixMoves, StoresBytesTransposed) {
  std::mt19937 random(1);
  const TestMatrix matrix = TestMatrix::Random("u8", 16, 16, random);
  MatrixBench bench;
  const std::string r = bench.Add(Distribute(matrix, 8, [](int lane, int i) {
    return Cell{i / 4 * 8 + lane % 4 * 2 + i % 2, lane / 4 + i / 2 % 2 * 8};
  }));
  bench.Run(RowAddresses(2) + Line("stmatrix.sync.aligned.m16n8.x2.trans.shared.b8", {"[%w]", r}));
  MatrixBench expected;
  PutRows(matrix, expected);
  EXPECT_EQ(bench.shared, expected.shared);
}

TEST(MatrixMoves, ChecksEachRow) {
  const std::string load = "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%w}, [%w];";
  const Outcome beyond = MatrixBench().Run("mad.lo.u32 %w, %t, 160, %s;" + load);
  ASSERT_EQ(beyond.strays.size(), 1);
  EXPECT_EQ(beyond.strays[0].address, 7 * 160);
  EXPECT_EQ(MatrixBench().Run("mad.lo.u32 %w, %t, 8, %s;" + load).ending, Ending::kMisaligned);
}

TEST(MatrixMoves, NeedsTheWholeWarp) {
  const Outcome outcome = MatrixBench().Run(
      "setp.lt.u32 %p, %t, 16; @%p movmatrix.sync.aligned.m8n8.trans.b16 %w, %t;");
  EXPECT_EQ(outcome.ending, Ending::kWaitedInVain);
}

}  // namespace
}  // namespace racecheck::execute
