#include "kernels/numeric.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace racecheck::kernels {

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

float Dot(const float* a, const float* b, int64_t count) {
  // Separate lanes let the compiler vectorise without reordering a sum.
  constexpr int kLanes = 8;
  std::array<float, kLanes> lanes{};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] += a[i + lane] * b[i + lane];
  }
  float sum = std::accumulate(lanes.begin(), lanes.end(), 0.0F);
  for (; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

}  // namespace racecheck::kernels
