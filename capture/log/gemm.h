// The operands of a GEMM, stated once for every probe of cuBLAS and rocBLAS.
#pragma once

#include <array>
#include <cstdint>

#include "capture/log/work_records.h"

namespace racecheck::log {

struct GemmMatrix {
  const void* address = nullptr;
  std::uint32_t element_bytes = 4;
  std::int64_t leading = 0;
  std::int64_t batch_stride = 0;
  bool transposed = false;
};

// kUnknown: the scalar is in device memory.
enum class Scalar : std::uint8_t { kZero, kNonZero, kUnknown };

// C = alpha * op(A) * op(B) + beta * C, where C is m by n.
struct Gemm {
  std::uint64_t m = 0;
  std::uint64_t n = 0;
  std::uint64_t k = 0;
  GemmMatrix a;
  GemmMatrix b;
  GemmMatrix c;
  Scalar alpha = Scalar::kNonZero;
  Scalar beta = Scalar::kZero;
  std::uint64_t batch = 1;
  bool tables = false;  // Each address is a device array of `batch` pointers.
};

inline Operand MatrixOperand(const Gemm& gemm, const GemmMatrix& matrix, std::uint64_t rows,
                             std::uint64_t columns) {
  Operand operand;
  operand.address = reinterpret_cast<std::uintptr_t>(matrix.address);
  operand.rows = matrix.transposed ? columns : rows;
  operand.columns = matrix.transposed ? rows : columns;
  operand.leading = matrix.leading;
  operand.batch = gemm.m == 0 || gemm.n == 0 ? 0 : gemm.batch;
  operand.batch_stride = matrix.batch_stride;
  operand.element_bytes = matrix.element_bytes;
  if (gemm.tables) operand.flags = Operand::kTable;
  return operand;
}

// A, B and C, in that order.
inline std::array<Operand, 3> Operands(const Gemm& gemm) {
  const std::uint64_t k = gemm.alpha == Scalar::kZero ? 0 : gemm.k;
  Operand c = MatrixOperand(gemm, gemm.c, gemm.m, gemm.n);
  c.mode = gemm.beta == Scalar::kNonZero ? Operand::kReadWrite : Operand::kWrite;
  if (gemm.beta == Scalar::kUnknown) c.flags |= Operand::kMayRead;
  return {MatrixOperand(gemm, gemm.a, gemm.m, k), MatrixOperand(gemm, gemm.b, k, gemm.n), c};
}

}  // namespace racecheck::log
