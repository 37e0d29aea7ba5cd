#include "tests/execute/matrix_bench.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <optional>
#include <sstream>

#include "ptx/execute/decoder.h"
#include "ptx/execute/floats.h"
#include "tests/execute/test_device.h"

namespace racecheck::execute {

TestMatrix TestMatrix::Filled(std::string_view type, int rows, int columns, double value) {
  return {.type = std::string(type),
          .rows = rows,
          .columns = columns,
          .bits = static_cast<int>(BitsOfType(type)),
          .shift = type == "tf32" ? 13 : 0,
          .values = std::vector<double>(static_cast<size_t>(rows) * columns, value)};
}

TestMatrix TestMatrix::Random(std::string_view type, int rows, int columns, std::mt19937& random) {
  TestMatrix matrix = Filled(type, rows, columns, 0);
  const int span = 1 << std::min(matrix.bits, 20);
  for (double& value : matrix.values) {
    // Even e2m1 holds each of these floats.
    if (FormatOf(type)) value = (static_cast<int>(random() % 9) - 4) / 2.0;
    if (!FormatOf(type))
      value = static_cast<int>(random() % span) - (type[0] == 's' ? span / 2 : 0);
  }
  return matrix;
}

uint64_t TestMatrix::CodeAt(int row, int column) const {
  const double value = at(row, column);
  if (const std::optional<FloatFormat> format = FormatOf(type)) {
    return Encode(value, *format) << shift;
  }
  return static_cast<int64_t>(value) & ((int64_t{1} << bits) - 1);
}

void TestMatrix::Put(int row, int column, std::vector<uint8_t>& bytes, size_t first_bit) const {
  const uint64_t code = CodeAt(row, column) << first_bit % 8;
  for (int i = 0; 8 * i < bits; ++i) bytes.at(first_bit / 8 + i) |= code >> 8 * i;
}

TestMatrix NaiveProduct(std::string_view type, const TestMatrix& a, const TestMatrix& b,
                        const TestMatrix& c) {
  TestMatrix d = TestMatrix::Filled(type, a.rows, b.columns, 0);
  for (int m = 0; m < d.rows; ++m) {
    for (int n = 0; n < d.columns; ++n) {
      d.at(m, n) = c.at(m, n);
      for (int k = 0; k < a.columns; ++k) d.at(m, n) += a.at(m, k) * b.at(k, n);
    }
  }
  return d;
}

SparseMatrix SparseMatrix::Random(std::string_view type, int rows, int columns,
                                  std::mt19937& random) {
  constexpr int kPairs[] = {0b0100, 0b1110, 0b1000, 0b1001, 0b1100, 0b1101};
  const int chunk = type == "tf32" ? 2 : BitsOfType(type) == 4 ? 8 : 4;
  SparseMatrix matrix = {TestMatrix::Filled(type, rows, columns, 0),
                         TestMatrix::Random(type, rows, columns / 2, random),
                         TestMatrix::Filled("u4", rows, columns / chunk, 0)};
  for (double& pair : matrix.indices.values) pair = kPairs[random() % (chunk == 2 ? 2 : 6)];
  for (int row = 0; row < rows; ++row) {
    for (int i = 0; i < columns / 2; ++i) {
      const auto pair = static_cast<int>(matrix.indices.at(row, 2 * i / chunk));
      const int within = chunk == 2   ? pair == 0b1110
                         : chunk == 4 ? pair >> i % 2 * 2 & 3
                                      : (pair >> i / 2 % 2 * 2 & 3) * 2 + i % 2;
      matrix.dense.at(row, 2 * i / chunk * chunk + within) = matrix.kept.at(row, i);
    }
  }
  return matrix;
}

// The ISA shows these only in figures. CuTe's ELayouts agree for the larger K of each type.
Registers SparseMatrix::Metadata(int selector) const {
  const int givers = indices.columns / 4;
  const auto cell_of = [&](int thread, int i) {
    const int row = thread / 32 * 16 + thread % 32 / 4;
    const int giver = thread % givers;
    if (dense.bits >= 16) return Cell{row + i / 4 * 8, giver * 4 + i % 4};
    return Cell{row + giver % 2 * 8, giver / 2 * 8 + i};
  };
  Registers metadata = Distribute(indices, 8, cell_of, 2 * indices.rows);
  for (int thread = 0; thread < 2 * indices.rows; ++thread) {
    if (thread % 4 / givers != selector) metadata[0][thread] = 0x99999999;
  }
  return metadata;
}

Registers FragmentOfA(const TestMatrix& a) {
  const int run = std::max(32 / a.bits, 1);
  const auto cell_of = [&](int thread, int i) {
    return Cell{thread / 32 * 16 + thread % 32 / 4 + i / run % 2 * 8,
                thread % 4 * run + i % run + i / (2 * run) * 4 * run};
  };
  const int threads = std::max(2 * a.rows, 32);
  return Distribute(a, a.rows * a.columns / threads, cell_of, threads);
}

Registers FragmentOfB(const TestMatrix& b) {
  const int run = std::max(32 / b.bits, 1);
  return Distribute(b, b.rows / 4, [&](int lane, int i) {
    return Cell{lane % 4 * run + i % run + i / run * 4 * run, lane / 4};
  });
}

Registers FragmentOfC(const TestMatrix& c) {
  const auto cell_of = [](int thread, int i) {
    return Cell{thread / 32 * 16 + thread % 32 / 4 + i / 2 % 2 * 8,
                i / 4 * 8 + thread % 4 * 2 + i % 2};
  };
  const int threads = std::max(2 * c.rows, 32);
  return Distribute(c, c.rows * c.columns / threads, cell_of, threads);
}

std::string MatrixBench::Add(const Registers& registers) {
  std::string operand;
  for (const std::vector<uint64_t>& values : registers) {
    operand += (operand.empty() ? "{%r" : ", %r") + std::to_string(registers_.size());
    registers_.push_back(values);
  }
  return operand + "}";
}

std::string MatrixBench::AddEmpty(size_t count) {
  return Add(Registers(count, std::vector<uint64_t>(threads_, 0xdeadbeef)));
}

Registers MatrixBench::Read(const std::string& operand) const {
  const auto first = registers_.begin() + std::stoi(operand.substr(3));
  return {first, first + std::ranges::count(operand, '%')};
}

std::string MatrixBench::KernelAround(const std::string& ptx) const {
  const auto copy_shared = [&](std::string_view label, std::string_view transfer) {
    std::ostringstream text;
    text << "bar.sync 0; mul.lo.u32 %i, %t, 4;\n"
         << label << ": cvt.u64.u32 %g, %i; add.u64 %g, %g, %bytes; add.u32 %j, %s, %i;\n"
         << transfer << " add.u32 %i, %i, " << 4 * threads_ << ";\n"
         << "setp.lt.u32 %p, %i, " << shared.size() << "; @%p bra " << label << "; bar.sync 0;\n";
    return text.str();
  };
  std::ostringstream text;
  text << ".entry k(.param .u64 registers, .param .u64 bytes) {\n"
       << ".shared .align 1024 .b8 memory[" << shared.size() << "];\n"
       << ".reg .b" << register_bits_ << " %r<" << registers_.size() + 1 << ">;\n"
       << ".reg .b32 %t, %s, %i, %j, %w; .reg .b64 %own, %bytes, %g, %q<2>; .reg .pred %p;\n"
       << "mov.u32 %t, %tid.x; mov.u32 %s, memory; ld.param.u64 %bytes, [bytes];\n"
       << "ld.param.u64 %own, [registers]; mad.wide.u32 %own, %t, 8, %own;\n"
       << copy_shared("fill", "ld.global.u32 %w, [%g]; st.shared.u32 [%j], %w;");
  for (size_t i = 0; i < registers_.size(); ++i) {
    text << "ld.global.b" << register_bits_ << " %r" << i << ", [%own+" << 8 * i * threads_
         << "];\n";
  }
  text << ptx << "\n";
  for (size_t i = 0; i < registers_.size(); ++i) {
    text << "st.global.b" << register_bits_ << " [%own+" << 8 * i * threads_ << "], %r" << i
         << ";\n";
  }
  text << copy_shared("drain", "ld.shared.u32 %w, [%j]; st.global.u32 [%g], %w;") << "}\n";
  return text.str();
}

Outcome MatrixBench::Run(const std::string& ptx) {
  const std::string kernel = KernelAround(ptx);
  std::vector<uint64_t> words;
  for (const auto& values : registers_) words.insert(words.end(), values.begin(), values.end());
  const std::vector<uint8_t> bytes = shared;
  Outcome outcome;
  for (const Simd simd : UsableSimds()) {
    TestDevice device;
    const std::span<uint64_t> new_words = device.Upload(words);
    const std::span<uint8_t> new_bytes = device.Upload(bytes);
    outcome = device.Run(device.Decode(kernel, "k", simd),
                         {.block = {static_cast<uint32_t>(threads_), 1, 1},
                          .arguments = Arguments(new_words, new_bytes)});
    Registers registers;
    for (auto at = new_words.begin(); at != new_words.end(); at += threads_) {
      registers.emplace_back(at, at + threads_);
    }
    if (simd != Simd::kPortable) {
      EXPECT_TRUE(registers == registers_ && std::ranges::equal(new_bytes, shared))
          << "Simd " << static_cast<int>(simd) << " differs on " << ptx;
    }
    registers_ = std::move(registers);
    shared.assign(new_bytes.begin(), new_bytes.end());
  }
  return outcome;
}

std::string Line(std::string_view mnemonic, const std::vector<std::string>& operands) {
  std::string line(mnemonic);
  for (const std::string& operand : operands)
    line += (&operand == &operands[0] ? " " : ", ") + operand;
  return line + ";";
}

}  // namespace racecheck::execute
