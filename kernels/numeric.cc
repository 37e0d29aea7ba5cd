#include "kernels/numeric.h"

#include <algorithm>
#include <numeric>

#include "kernels/vectorized.h"

namespace racecheck::kernels {

uint16_t FloatToBf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return (bits >> 16) | 0x40U;
  return (bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16;
}

uint16_t FloatToF16(float value) {
  const uint32_t sign = std::signbit(value) ? 0x8000U : 0U;
  const float magnitude = std::abs(value);
  if (std::isnan(value)) return sign | 0x7E00U;
  if (magnitude >= 65520) return sign | 0x7C00U;
  // A subnormal counts units of 2^-24.
  if (magnitude < 0x1p-14F) return sign | static_cast<uint32_t>(std::lrint(magnitude * 0x1p24F));
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - (112U << 23);
  return sign | ((bits + 0xFFFU + ((bits >> 13) & 1U)) >> 13);
}

void WidenRow(const Matrix& matrix, int64_t row, float* out) {
  if (matrix.type == DType::kF32) {
    std::copy_n(matrix.Row(row), matrix.cols, out);
    return;
  }
  const uint16_t* bits = matrix.Row<uint16_t>(row);
  if (matrix.type == DType::kBF16) {
    for (int64_t i = 0; i < matrix.cols; ++i) out[i] = Bf16ToFloat(bits[i]);
  } else {
    for (int64_t i = 0; i < matrix.cols; ++i) out[i] = F16ToFloat(bits[i]);
  }
}

std::vector<float> Widen(const Matrix& matrix) {
  std::vector<float> values(matrix.rows * matrix.cols);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    WidenRow(matrix, row, values.data() + row * matrix.cols);
  }
  return values;
}

bool AllFinite(std::span<const float> values) {
  // A loop with no early exit is vectorised.
  return Vectorized([values] {
    return std::ranges::count_if(values, [](float value) { return !std::isfinite(value); }) == 0;
  });
}

void Softmax(std::span<float> scores) {
  const float largest = *std::max_element(scores.begin(), scores.end());
  Vectorized([=] {
    for (float& score : scores) score = Exp(score - largest);
  });
  const float total = std::accumulate(scores.begin(), scores.end(), 0.0F);
  for (float& score : scores) score /= total;
}

}  // namespace racecheck::kernels
