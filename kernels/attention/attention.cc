#include "kernels/attention/attention.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/numeric.h"

namespace racecheck::kernels {
namespace {

constexpr int64_t kRowsAhead = 8;

// The part that concerns one query head.
Attention OneHead(const Attention& all, int head) {
  const int64_t size = all.queries.cols;
  const int64_t column = head / (all.heads_per_token / (all.keys.cols / size)) * size;
  return {all.queries.EveryNthRow(head, all.heads_per_token), all.keys.Cols(column, size),
          all.values.Cols(column, size), all.out.EveryNthRow(head, all.heads_per_token), 1};
}

// A head's part of a cached row is too short for the processor to see a stream in.
void Prefetch(const Matrix& cache, int64_t row) {
  constexpr int64_t kLineFloats = 16;
  for (int64_t i = 0; i < cache.cols; i += kLineFloats) __builtin_prefetch(cache.Row(row) + i);
}

std::vector<Access> AccessesOf(const Attention& attention) {
  return {Access::Read("query", attention.queries), Access::Read("key", attention.keys),
          Access::Read("value", attention.values), Access::Write("output", attention.out)};
}

}  // namespace

Declaration Rope::Declare() const {
  return OnePhase("rope", {Access::Read("frequencies", frequencies),
                           Access::Update("heads", heads.Cols(0, 2 * frequencies.cols))});
}

void Rope::RunOnCpu() const {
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

Declaration Attention::Declare() const { return OnePhase("attention", AccessesOf(*this)); }

std::vector<Step> Attention::DeclareWorkgroup(int head) const {
  return {{.name = "attention", .accesses = AccessesOf(OneHead(*this, head))}};
}

void Attention::RunStep(int head, int /*step*/, LocalMemory& weights) const {
  const Attention own = OneHead(*this, head);
  const int64_t head_size = queries.cols;
  const float scale = 1 / std::sqrt(static_cast<float>(head_size));
  for (int64_t row = 0; row < own.queries.rows; ++row) {
    const int64_t visible = keys.rows - own.queries.rows + row + 1;
    weights.resize(visible);
    for (int64_t t = 0; t < visible; ++t) {
      if (row == 0) {
        Prefetch(own.keys, std::min(t + kRowsAhead, visible - 1));
        Prefetch(own.values, t);
      }
      weights[t] = Dot(own.queries.Row(row), own.keys.Row(t), head_size) * scale;
    }
    Softmax(weights);
    float* y = own.out.Row(row);
    std::fill_n(y, head_size, 0.0F);
    for (int64_t t = 0; t < visible; ++t) {
      const float* value = own.values.Row(t);
      const float weight = weights[t];
      for (int64_t i = 0; i < head_size; ++i) y[i] += weight * value[i];
    }
  }
}

}  // namespace racecheck::kernels
