// Models of any size with no checkpoint, and how their logits are compared.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/numeric.h"
#include "runtime/model/model.h"

namespace racecheck::runtime {

inline std::vector<uint16_t> RandomBf16(int64_t count, float largest) {
  std::vector<uint16_t> values(count);
  uint64_t state = count;
  for (uint16_t& value : values) {
    state = state * 6364136223846793005 + 1442695040888963407;
    value = kernels::FloatToBf16((static_cast<float>(state >> 40) * 0x1p-23F - 1) * largest);
  }
  return values;
}

// Tensors of one shape share their random values, so the host holds little of a large model.
inline Model Bf16Model(std::string_view config_json) {
  using Shape = std::vector<int64_t>;
  Model model = RandomModel(config_json).value();
  model.tensor = [made = std::make_shared<std::map<Shape, std::vector<uint16_t>>>()](
                     const std::string& /*name*/, const Shape& shape) {
    const int64_t cols = shape.back();
    const int64_t count = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
    std::vector<uint16_t>& values = (*made)[shape];
    if (values.empty()) values = RandomBf16(count, std::sqrt(3 / static_cast<float>(cols)));
    return kernels::Matrix::Dense({}, values.data(), kernels::DType::kBF16, count / cols, cols);
  };
  return model;
}

// The largest difference, as a share of the largest logit.
inline float LogitError(std::span<const float> actual, std::span<const float> expected) {
  float difference = 0;
  float largest = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (!std::isfinite(actual[i] - expected[i])) return INFINITY;
    difference = std::max(difference, std::abs(actual[i] - expected[i]));
    largest = std::max(largest, std::abs(expected[i]));
  }
  return difference / largest;
}

}  // namespace racecheck::runtime
