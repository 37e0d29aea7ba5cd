#include "kernels/attention/attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <vector>

#include "kernels/numeric.h"
#include "kernels/vectorized.h"

namespace racecheck::kernels {
namespace {

constexpr int64_t kRowsAhead = 12;

// The part that concerns one query head.
Attention OneHead(const Attention& all, int head) {
  const int64_t size = all.queries.cols;
  const int64_t column = head / (all.heads_per_token / (all.keys.cols / size)) * size;
  return {all.queries.EveryNthRow(head, all.heads_per_token), all.keys.Cols(column, size),
          all.values.Cols(column, size), all.out.EveryNthRow(head, all.heads_per_token), 1};
}

// A head's part of a cached row is too short for the processor to see a stream in. It goes to L2,
// which keeps more misses in flight than L1 does.
void Prefetch(const Attention& head, int64_t position) {
  constexpr int64_t kLineFloats = 16;
  for (int64_t i = 0; position < head.keys.rows && i < head.keys.cols; i += kLineFloats) {
    __builtin_prefetch(head.keys.Row(position) + i, 0, 2);
    __builtin_prefetch(head.values.Row(position) + i, 0, 2);
  }
}

void Score(const Attention& head, int64_t row, std::span<float> scores) {
  const int64_t size = head.queries.cols;
  const float scale = 1 / std::sqrt(static_cast<float>(size));
  for (int64_t t = 0; row == 0 && t < kRowsAhead; ++t) Prefetch(head, t);
  for (int64_t t = 0; t < std::ssize(scores); ++t) {
    if (row == 0) Prefetch(head, t + kRowsAhead);
    scores[t] = Dot(head.queries.Row(row), head.keys.Row(t), size) * scale;
  }
}

// Sets `kWidth` outputs, from `first` on, whose sums stay in registers.
template <int kWidth>
void AverageColumns(const Matrix& values, std::span<const float> weights, int64_t first,
                    float* out) {
  std::array<float, kWidth> sums{};
  for (int64_t t = 0; t < std::ssize(weights); ++t) {
    const float* value = values.Row(t) + first;
    for (int i = 0; i < kWidth; ++i) sums[i] += weights[t] * value[i];
  }
  std::ranges::copy(sums, out + first);
}

void Average(const Matrix& values, std::span<const float> weights, float* out) {
  int64_t i = 0;
  for (; i + 32 <= values.cols; i += 32) AverageColumns<32>(values, weights, i, out);
  for (; i + 4 <= values.cols; i += 4) AverageColumns<4>(values, weights, i, out);
  for (; i < values.cols; ++i) AverageColumns<1>(values, weights, i, out);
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
  for (int64_t row = 0; row < own.queries.rows; ++row) {
    weights.resize(keys.rows - own.queries.rows + row + 1);
    Vectorized([&] { Score(own, row, weights); });
    Softmax(weights);
    Vectorized([&] { Average(own.values, weights, own.out.Row(row)); });
  }
}

}  // namespace racecheck::kernels
