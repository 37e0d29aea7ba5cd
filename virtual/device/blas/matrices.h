// Reads and writes the matrices of a formula, as arrays of float, double or Complex.
#pragma once

#include <algorithm>
#include <complex>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "virtual/device/blas/numbers.h"

namespace racecheck::virtual_gpu {

using api::Formula;
using api::Matrix;
using Complex = std::complex<double>;
using Count = std::int64_t;

template <typename T>
inline constexpr bool kIsComplex = std::is_same_v<T, Complex>;

inline api::Address AddressOf(const Matrix& matrix, Count row, Count column = 0) {
  return matrix.address +
         (row * matrix.row_step + column * matrix.column_step) * matrix.type.bytes();
}

inline Matrix MemberOf(Matrix batch, Count index) {
  if (batch.empty()) return batch;
  if (std::exchange(batch.is_table, false)) {
    batch.address = reinterpret_cast<const api::Address*>(batch.address)[index];
  } else {
    batch.address += index * batch.batch_step * batch.type.bytes();
  }
  return batch;
}

// It is cut off at the matrix's edges.
inline Matrix BlockOf(Matrix matrix, Count row, Count column, Count rows, Count columns = 1) {
  matrix.address = AddressOf(matrix, row, column);
  matrix.rows = std::min(rows, matrix.rows - row);
  matrix.columns = std::min(columns, matrix.columns - column);
  return matrix;
}

// The real or the imaginary parts of the first column.
inline Line LineOf(const Matrix& matrix, std::uint32_t part = 0) {
  return {matrix.type.part, matrix.address + part * BytesOf(matrix.type.part),
          matrix.row_step * matrix.type.bytes(), matrix.rows};
}

// The most elements that the next two take at once.
inline constexpr Count kLongestLine = 256;

template <typename T>
void LoadColumn(const Matrix& column, T* to) {
  if constexpr (kIsComplex<T>) {
    double real[kLongestLine];
    double imaginary[kLongestLine] = {};
    Widen(LineOf(column), real);
    if (column.type.parts == 2) Widen(LineOf(column, 1), imaginary);
    for (Count i = 0; i < column.rows; ++i) {
      to[i] = {real[i], column.is_conjugated ? -imaginary[i] : imaginary[i]};
    }
  } else {
    Widen(LineOf(column), to);
  }
}

template <typename T>
void StoreColumn(const T* from, const Matrix& column) {
  if constexpr (kIsComplex<T>) {
    double parts[kLongestLine];
    for (std::uint32_t part = 0; part < column.type.parts; ++part) {
      for (Count i = 0; i < column.rows; ++i)
        parts[i] = part == 0 ? from[i].real() : from[i].imag();
      Narrow(parts, LineOf(column, part));
    }
  } else {
    Narrow(from, LineOf(column));
  }
}

// Into columns that are `leading` apart. It reads along the way that the elements lie.
template <typename T>
void Load(const Matrix& matrix, T* to, Count leading) {
  const bool lies_in_rows = matrix.columns > 1 && matrix.column_step == 1;
  const Matrix lines = lies_in_rows ? matrix.Transposed() : matrix;
  T row[kLongestLine];
  for (Count line = 0; line < lines.columns; ++line) {
    for (Count start = 0; start < lines.rows; start += kLongestLine) {
      const Matrix piece = BlockOf(lines, start, line, kLongestLine);
      LoadColumn(piece, lies_in_rows ? row : to + line * leading + start);
      if (!lies_in_rows) continue;
      for (Count i = 0; i < piece.rows; ++i) to[(start + i) * leading + line] = row[i];
    }
  }
}

template <typename T>
T ValueOf(const api::Factor& factor) {
  T value;
  LoadColumn({reinterpret_cast<api::Address>(factor.bits.data()), factor.type, 1}, &value);
  return value;
}

}  // namespace racecheck::virtual_gpu
