// What a BLAS routine computes, in no vendor's terms. A virtual device evaluates it.
//
// A few kinds of formula serve all routines, since a matrix here has any steps between its rows and
// its columns. So a transpose is a matrix too, and a vector is one with a single column.
#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "capture/api/work.h"

namespace racecheck::api {

// In the order of ncclDataType_t.
enum class Number : std::uint8_t {
  kI8,
  kU8,
  kI32,
  kU32,
  kI64,
  kU64,
  kF16,
  kF32,
  kF64,
  kBf16,
  kE4m3,
  kE5m2
};

inline std::uint32_t BytesOf(Number number) {
  constexpr std::uint32_t kBytes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  return kBytes[static_cast<int>(number)];
}

inline bool IsInteger(Number number) { return number < Number::kF16; }

// A real or complex type.
struct Element {
  std::uint32_t bytes() const { return BytesOf(part) * parts; }

  Number part = Number::kF32;
  std::uint32_t parts = 1;
};

// One for each member of a batch.
struct Matrix {
  enum class Part : std::uint8_t { kWhole, kLower, kUpper };  // A triangle has its diagonal.

  bool empty() const { return rows == 0 || columns == 0; }

  Matrix Transposed() const {
    Matrix turned = *this;
    std::swap(turned.rows, turned.columns);
    std::swap(turned.row_step, turned.column_step);
    if (part != Part::kWhole) turned.part = part == Part::kLower ? Part::kUpper : Part::kLower;
    return turned;
  }

  Address address = 0;  // Of the first element, or of a device array of pointers to each first one.
  Element type;
  std::int64_t rows = 0;
  std::int64_t columns = 1;
  // In elements, from one to the next. Unless there is only one row or column, one of the first
  // two is 1.
  std::int64_t row_step = 1;
  std::int64_t column_step = 0;
  std::int64_t batch_step = 0;
  bool is_table = false;
  bool is_conjugated = false;
  Part part = Part::kWhole;
};

// A scalar, which is 1 unless it is set.
struct Factor {
  // By its bits alone.
  bool is_zero() const {
    const std::uint32_t width = 8 * BytesOf(type.part);
    const std::uint64_t sign = IsInteger(type.part) ? 0 : std::uint64_t{1} << (width - 1);
    const std::uint64_t signs = width < 64 ? sign | sign << width : sign;
    return ((bits[0] | bits[1]) & ~signs) == 0;
  }

  Element type;
  Address on_device = 0;  // If so, it is read into `bits` as the routine runs.
  std::array<std::uint64_t, 2> bits = {0x3f80'0000};  // Those beyond its type are 0.
};

struct Formula {
  // A matrix that is empty, or whose alpha or beta is 0, is left out and not read.
  enum class Kind : std::uint8_t {
    kMultiply,  // d = scale_d * activation(alpha * scale_a * scale_b * a * b +
                //                          beta * scale_c * c + bias)
    kAdd,       // d = alpha * a + beta * c
    kScale,     // d = alpha * a, even if alpha is 0.
    kSolve,     // d = alpha * inverse(a) * c, where a is a triangle.
    kCopy,      // d = a
    kSwap,      // d and a change places.
    // The rest make one number of the column a.
    kDot,  // With the column b.
    kNorm,
    kSumOfMagnitudes,
    kIndexOfLargest,  // The first such magnitude's, from 1.
    kIndexOfSmallest,
  };
  enum class Activation : std::uint8_t { kNone, kRelu, kGelu };

  Kind kind = Kind::kMultiply;
  std::int64_t batch = 1;
  Factor alpha, beta;
  // If a factor of a product is a triangle, the rest of it is that triangle's mirror image.
  Matrix a, b, c, d;
  bool is_hermitian = false;       // That image is conjugated.
  bool has_unit_diagonal = false;  // For kSolve.
  bool returns_to_host = false;    // d may be anywhere in the host's memory.

  Factor scale_a, scale_b, scale_c, scale_d;
  Matrix bias;     // A column, which is added to each.
  Matrix largest;  // It gets the largest magnitude in the batch, before scale_d.
  Activation activation = Activation::kNone;

  const char* why_not = nullptr;  // If the routine does more than this says, a clause that says so.
};

}  // namespace racecheck::api
