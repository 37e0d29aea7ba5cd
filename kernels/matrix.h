// A Matrix is a strided two-dimensional view of one allocation. Kernels take nothing else, so the
// same value says both where a kernel computes and which bytes it declares. A view owns nothing,
// is trivially copyable, and every operation on it is O(1).
#pragma once

#include <cstddef>
#include <cstdint>

namespace racecheck::kernels {

enum class DType : uint8_t { kF32, kF16, kBF16, kI32, kF64 };

constexpr int64_t SizeOf(DType type) {
  if (type == DType::kF64) return 8;
  return type == DType::kF16 || type == DType::kBF16 ? 2 : 4;
}

// Names an allocation in a trace. kUnshared is host memory that cannot race, and is not traced: it
// is constant, as a mapped checkpoint is, or no stream ever sees it.
enum class BufferId : uint64_t { kUnshared = 0 };

struct Matrix {
  BufferId buffer = BufferId::kUnshared;
  std::byte* base = nullptr;  // The start of the allocation.
  int64_t offset_bytes = 0;
  DType type = DType::kF32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride_bytes = 0;  // From one row to the next.

  static Matrix Dense(BufferId buffer, void* base, DType type, int64_t rows, int64_t cols) {
    return {buffer, static_cast<std::byte*>(base), 0, type, rows, cols, cols * SizeOf(type)};
  }

  bool operator==(const Matrix&) const = default;

  bool empty() const { return rows == 0 || cols == 0; }
  int64_t row_bytes() const { return cols * SizeOf(type); }
  bool contiguous() const { return rows <= 1 || stride_bytes == row_bytes(); }

  Matrix Rows(int64_t first, int64_t count) const {
    return {buffer, base, offset_bytes + first * stride_bytes, type, count, cols, stride_bytes};
  }
  Matrix Cols(int64_t first, int64_t count) const {
    return {buffer, base, offset_bytes + first * SizeOf(type), type, rows, count, stride_bytes};
  }
  // Rows first, first + step, and so on.
  Matrix EveryNthRow(int64_t first, int64_t step) const {
    Matrix view = Rows(first, (rows - first + step - 1) / step);
    view.stride_bytes *= step;
    return view;
  }
  // The same elements, `width` to a row. The view must be contiguous.
  Matrix Reshaped(int64_t width) const {
    return {buffer, base, offset_bytes, type, rows * cols / width, width, width * SizeOf(type)};
  }

  // The same elements in one row. The view must be contiguous.
  Matrix Flat() const {
    return {buffer, base, offset_bytes, type, 1, rows * cols, rows * row_bytes()};
  }

  template <typename T = float>
  T* Row(int64_t row) const {
    return reinterpret_cast<T*>(base + offset_bytes + row * stride_bytes);
  }
};

}  // namespace racecheck::kernels
