// Matrices and communicators for tests. All lie in one block of memory, so that a test can see
// every byte that a kernel might touch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "kernels/collective/collective.h"
#include "kernels/numeric.h"

namespace racecheck::kernels {

using Floats = std::vector<float>;

inline void Store(const Matrix& matrix, int64_t row, int64_t col, float value) {
  switch (matrix.type) {
    case DType::kF32:
      matrix.Row(row)[col] = value;
      break;
    case DType::kF64:
      matrix.Row<double>(row)[col] = value;
      break;
    case DType::kI32:
      matrix.Row<int32_t>(row)[col] = static_cast<int32_t>(value);
      break;
    default:
      matrix.Row<uint16_t>(row)[col] =
          matrix.type == DType::kF16 ? FloatToF16(value) : FloatToBf16(value);
  }
}

class TestMemory {
 public:
  explicit TestMemory(size_t bytes = 8 << 20) : bytes_(bytes) {}

  std::span<std::byte> used() { return std::span(bytes_).first(used_); }

  // Zero past the given values. It starts on a vector, after a gap.
  Matrix Make(int64_t rows, int64_t cols, const Floats& values = {}, DType type = DType::kF32) {
    Matrix matrix = Matrix::Dense(BufferId{1}, bytes_.data(), type, rows, cols);
    matrix.offset_bytes = used_;
    used_ += (rows * matrix.row_bytes() / kVectorBytes + 2) * kVectorBytes;
    bytes_.at(used_) = {};
    for (int64_t i = 0; i < std::ssize(values); ++i) Store(matrix, i / cols, i % cols, values[i]);
    return matrix;
  }

  // Values of magnitude below 1.
  Matrix Dense(int64_t rows, int64_t cols, DType type = DType::kF32) {
    Floats values(rows * cols);
    for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random_);
    return Make(rows, cols, values, type);
  }

  // The same, with padding after each row.
  Matrix Random(int64_t rows, int64_t cols, DType type = DType::kF32) {
    return Dense(rows, cols + 3, type).Cols(0, cols);
  }

  Communicator Group(int ranks, int64_t scratch_bytes) {
    Communicator group{"group", ranks};
    for (int rank = 0; rank < ranks; ++rank) {
      group.scratch.push_back(Make(1, scratch_bytes / 4));
      group.mailboxes.push_back(Make(kMaxBlocks, ranks, {}, DType::kI32));
    }
    return group;
  }

 private:
  std::vector<std::byte> bytes_;
  int64_t used_ = 0;
  std::mt19937 random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): repeatable on purpose.
};

}  // namespace racecheck::kernels
