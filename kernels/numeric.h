// Scalar arithmetic that the CPU kernels share. Weights keep their stored type in device memory and
// widen to fp32, exactly, as they are read. Every sum has a fixed order.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/matrix.h"

namespace racecheck::kernels {

inline float Bf16ToFloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline float F16ToFloat(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = (bits & 0x7FFFU) << 13;
  if ((bits & 0x7C00U) == 0x7C00U) return std::bit_cast<float>(sign | 0x7F800000U | magnitude);
  // Multiplying rebiases the exponent and normalises subnormals in one exact step.
  const float value = std::bit_cast<float>(magnitude) * 0x1p112F;
  return sign != 0 ? -value : value;
}

// These two round to nearest, ties to even.
uint16_t FloatToBf16(float value);
uint16_t FloatToF16(float value);

// Writes one row of a floating-point matrix to `out` as fp32.
void WidenRow(const Matrix& matrix, int64_t row, float* out);

// A whole floating-point matrix as fp32, row after row.
std::vector<float> Widen(const Matrix& matrix);

bool AllFinite(std::span<const float> values);

float Dot(const float* a, const float* b, int64_t count);

void Softmax(std::span<float> scores);

inline float Sigmoid(float x) { return 1 / (1 + std::exp(-x)); }
inline float Silu(float x) { return x * Sigmoid(x); }
// Past 20 the correction is below one ulp, and further on exp() would overflow.
inline float Softplus(float x) { return x > 20 ? x : std::log1p(std::exp(x)); }

}  // namespace racecheck::kernels
