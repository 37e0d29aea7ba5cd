// Scalar arithmetic that the CPU kernels share. Weights keep their stored type in device memory and
// widen to fp32, exactly, as they are read. Every sum has a fixed order.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>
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

inline float Dot(const float* a, const float* b, int64_t count) {
  // Separate lanes let the compiler vectorise without reordering a sum.
  constexpr int kLanes = 8;
  std::array<float, kLanes> lanes{};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] += a[i + lane] * b[i + lane];
  }
  float sum = 0;
  for (const float lane : lanes) sum += lane;
  for (; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

// Within 2 ulp of e^x. Unlike the C library's, it can be vectorised.
inline float Exp(float x) {
  // Beyond these the result is 0 or infinite. A NaN passes through.
  x = x < -104 ? -104 : x;
  x = x > 89 ? 89 : x;
  // x = n ln 2 + r. Adding kShift rounds to a whole number, and leaves it in the lowest bits.
  constexpr float kShift = 0x1.8p23F;
  const float shifted = x * std::numbers::log2e_v<float> + kShift;
  const float n = shifted - kShift;
  // The first part of ln 2 is short enough for its product to be exact.
  constexpr float kLn2High = 0x1.62ep-1F;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  const float r = x - n * kLn2High - n * kLn2Low;
  float series = 1.0F / 5040;
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = series * r + term;
  }
  // 2^n goes in as two factors, since it may itself be out of range.
  const uint32_t exponents =
      std::bit_cast<uint32_t>(shifted) - std::bit_cast<uint32_t>(kShift) + 254;
  return series * std::bit_cast<float>(exponents / 2 << 23) *
         std::bit_cast<float>((exponents - exponents / 2) << 23);
}

void Softmax(std::span<float> scores);

inline float Sigmoid(float x) { return 1 / (1 + Exp(-x)); }
inline float Silu(float x) { return x * Sigmoid(x); }
// Past 20 the correction is below one ulp, and further on exp() would overflow.
inline float Softplus(float x) { return x > 20 ? x : std::log1p(std::exp(x)); }

}  // namespace racecheck::kernels
