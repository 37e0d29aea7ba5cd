// Runs a few lines of PTX on registers and shared memory that a test has laid out.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "ptx/execute/outcome.h"

namespace racecheck::execute {

// The elements of a matrix, both as they are stored and as numbers.
struct TestMatrix {
  // Its values are small, so that sums of their products are exact in any order.
  static TestMatrix Random(std::string_view type, int rows, int columns, std::mt19937& random);
  static TestMatrix Filled(std::string_view type, int rows, int columns, double value);

  double& at(int row, int column) { return values[row * columns + column]; }
  double at(int row, int column) const { return values[row * columns + column]; }
  uint64_t CodeAt(int row, int column) const;
  // Into bytes that are still zeros there.
  void Put(int row, int column, std::vector<uint8_t>& bytes, size_t first_bit) const;

  std::string type;
  int rows = 0;
  int columns = 0;
  int bits = 0;   // That an element takes up.
  int shift = 0;  // Of its value, within those.
  std::vector<double> values;
};

// a * b + c, in that type.
TestMatrix NaiveProduct(std::string_view type, const TestMatrix& a, const TestMatrix& b,
                        const TestMatrix& c);

struct Cell {
  int row = 0;
  int column = 0;
};

// By register, and then by thread.
using Registers = std::vector<std::vector<uint64_t>>;

// `cell_of(thread, i)` is where a thread's element i comes from.
template <typename CellOf>
Registers Distribute(const TestMatrix& matrix, int elements, const CellOf& cell_of,
                     int threads = 32) {
  const int per_register = matrix.bits == 64 ? 1 : 32 / matrix.bits;
  Registers registers(elements / per_register, std::vector<uint64_t>(threads));
  for (int thread = 0; thread < threads; ++thread) {
    for (int i = 0; i < elements; ++i) {
      const Cell cell = cell_of(thread, i);
      registers[i / per_register][thread] |= matrix.CodeAt(cell.row, cell.column)
                                             << i % per_register * matrix.bits;
    }
  }
  return registers;
}

// A matrix in which half of each row is zeros, as the sparse instructions take it.
struct SparseMatrix {
  static SparseMatrix Random(std::string_view type, int rows, int columns, std::mt19937& random);

  // The register that says where the kept elements belong, with rubbish in unselected threads.
  Registers Metadata(int selector) const;

  TestMatrix dense;
  TestMatrix kept;
  TestMatrix indices;  // Four bits for each chunk of a row.
};

// As the ISA's sections "Matrix Fragments for mma" have them. Each warp has 16 rows of A and C.
Registers FragmentOfA(const TestMatrix& a);
Registers FragmentOfB(const TestMatrix& b);
Registers FragmentOfC(const TestMatrix& c);

// The PTX may use %t, the thread's index; %s, the address of `shared`, which is a multiple of 1024;
// and %p, %w and %q0 to %q1, which are a spare predicate, word and long words.
class MatrixBench {
 public:
  explicit MatrixBench(int threads = 32, int register_bits = 32)
      : threads_(threads), register_bits_(register_bits) {}

  // Each returns the operand, such as "{%r0, %r1}".
  std::string Add(const Registers& registers);
  std::string AddEmpty(size_t count);
  // After a run.
  Registers Read(const std::string& operand) const;

  // On each Simd, which must all give the same bits.
  Outcome Run(const std::string& ptx);

  std::vector<uint8_t> shared = std::vector<uint8_t>(1024);

 private:
  std::string KernelAround(const std::string& ptx) const;

  int threads_;
  int register_bits_;
  Registers registers_;
};

// Parts of a line of PTX, joined by commas.
std::string Line(std::string_view mnemonic, const std::vector<std::string>& operands);

}  // namespace racecheck::execute
