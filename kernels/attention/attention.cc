#include "kernels/attention/attention.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/numeric.h"

namespace racecheck::kernels {
namespace {

void Softmax(std::vector<float>& scores) {
  const float largest = *std::max_element(scores.begin(), scores.end());
  float total = 0;
  for (float& score : scores) {
    score = std::exp(score - largest);
    total += score;
  }
  for (float& score : scores) score /= total;
}

}  // namespace

Declaration Rope::Declare() const {
  return OnePhase("rope", {Access::Read("frequencies", frequencies),
                           Access::Update("heads", heads.Cols(0, 2 * frequencies.cols))});
}

void Rope::RunOnCpu(int /*phase*/) const {
  const int64_t pairs = frequencies.cols;
  for (int64_t token = 0; token < heads.rows / heads_per_token; ++token) {
    for (int64_t i = 0; i < pairs; ++i) {
      const float angle = static_cast<float>(first_position + token) * frequencies.Row(0)[i];
      const float cos = std::cos(angle);
      const float sin = std::sin(angle);
      for (int64_t head = 0; head < heads_per_token; ++head) {
        float* x = heads.Row(token * heads_per_token + head);
        const float first = x[i];
        x[i] = first * cos - x[i + pairs] * sin;
        x[i + pairs] = x[i + pairs] * cos + first * sin;
      }
    }
  }
}

Declaration Attention::Declare() const {
  return OnePhase("attention", {Access::Read("query", queries), Access::Read("key", keys),
                                Access::Read("value", values), Access::Write("output", out)});
}

void Attention::RunOnCpu(int /*phase*/) const {
  const int64_t head_size = queries.cols;
  const int64_t queries_per_key = heads_per_token / (keys.cols / head_size);
  const int64_t first_position = keys.rows - queries.rows / heads_per_token;
  const float scale = 1 / std::sqrt(static_cast<float>(head_size));
  std::vector<float> weights;
  for (int64_t row = 0; row < queries.rows; ++row) {
    const int64_t visible = first_position + row / heads_per_token + 1;
    const int64_t column = row % heads_per_token / queries_per_key * head_size;
    weights.resize(visible);
    for (int64_t t = 0; t < visible; ++t) {
      weights[t] = Dot(queries.Row(row), keys.Row(t) + column, head_size) * scale;
    }
    Softmax(weights);
    float* y = out.Row(row);
    std::fill_n(y, head_size, 0.0F);
    for (int64_t t = 0; t < visible; ++t) {
      const float* value = values.Row(t) + column;
      const float weight = weights[t];
      for (int64_t i = 0; i < head_size; ++i) y[i] += weight * value[i];
    }
  }
}

}  // namespace racecheck::kernels
