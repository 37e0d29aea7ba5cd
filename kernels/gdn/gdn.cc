#include "kernels/gdn/gdn.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "kernels/numeric.h"

namespace racecheck::kernels {
namespace {

// Fixed by the architecture; it is not the model's rms_norm_eps.
constexpr float kLengthEpsilon = 1e-6F;

void ScaleToLength(const float* in, float length, std::span<float> out) {
  const float scale = length / std::sqrt(Dot(in, in, std::ssize(out)) + kLengthEpsilon);
  for (size_t i = 0; i < out.size(); ++i) out[i] = in[i] * scale;
}

// One token's inputs to one value head.
struct HeadInput {
  std::span<const float> query;
  std::span<const float> key;
  const float* value;
  float alpha;
  float beta;
};

void AdvanceHead(const HeadInput& in, const Matrix& state, std::span<float> delta, float* out) {
  std::fill(delta.begin(), delta.end(), 0.0F);
  for (int64_t i = 0; i < state.rows; ++i) {
    float* s = state.Row(i);
    const float alpha = in.alpha;
    const float key = in.key[i];
    for (int64_t j = 0; j < state.cols; ++j) {
      s[j] *= alpha;
      delta[j] += s[j] * key;
    }
  }
  for (int64_t j = 0; j < state.cols; ++j) delta[j] = in.beta * (in.value[j] - delta[j]);
  std::fill_n(out, state.cols, 0.0F);
  for (int64_t i = 0; i < state.rows; ++i) {
    float* s = state.Row(i);
    const float key = in.key[i];
    const float query = in.query[i];
    for (int64_t j = 0; j < state.cols; ++j) {
      s[j] += key * delta[j];
      out[j] += s[j] * query;
    }
  }
}

}  // namespace

Declaration GdnConv::Declare() const {
  return OnePhase("gdn_conv", {Access::Read("input", in), Access::Read("weight", taps),
                               Access::Update("window", window), Access::Write("output", out)});
}

void GdnConv::RunOnCpu(int /*phase*/) const {
  const std::vector<float> weights = Widen(taps);
  for (int64_t r = 0; r < in.rows; ++r) {
    float* y = out.Row(r);
    std::fill_n(y, in.cols, 0.0F);
    for (int64_t tap = 0; tap < taps.cols; ++tap) {
      const float* x = tap < window.rows ? window.Row(tap) : in.Row(r);
      for (int64_t c = 0; c < in.cols; ++c) y[c] += weights[c * taps.cols + tap] * x[c];
      if (tap > 0) std::copy_n(x, in.cols, window.Row(tap - 1));
    }
    std::transform(y, y + in.cols, y, Silu);
  }
}

Declaration GdnDelta::Declare() const {
  return OnePhase("gdn_delta",
                  {Access::Read("qkv", qkv), Access::Read("decay", a), Access::Read("beta", b),
                   Access::Read("a_log", a_log), Access::Read("dt_bias", dt_bias),
                   Access::Update("state", state), Access::Write("output", out)});
}

void GdnDelta::RunOnCpu(int /*phase*/) const {
  const std::vector<float> log_rate = Widen(a_log);
  const std::vector<float> bias = Widen(dt_bias);
  const float query_length = 1 / std::sqrt(static_cast<float>(shape.key_size));
  std::vector<float> query(shape.key_size);
  std::vector<float> key(shape.key_size);
  std::vector<float> delta(shape.value_size);
  // Heads outermost: one head's state stays in cache for all the rows.
  for (int64_t head = 0; head < shape.value_heads; ++head) {
    const int64_t key_column = shape.KeyHeadOf(head) * shape.key_size;
    const int64_t value_column = head * shape.value_size;
    for (int64_t r = 0; r < qkv.rows; ++r) {
      const float* x = qkv.Row(r);
      ScaleToLength(x + key_column, query_length, query);
      ScaleToLength(x + shape.key_width() + key_column, 1, key);
      const HeadInput in{
          .query = query,
          .key = key,
          .value = x + 2 * shape.key_width() + value_column,
          .alpha = std::exp(-std::exp(log_rate[head]) * Softplus(a.Row(r)[head] + bias[head])),
          .beta = Sigmoid(b.Row(r)[head])};
      AdvanceHead(in, state.Rows(head * shape.key_size, shape.key_size), delta,
                  out.Row(r) + value_column);
    }
  }
}

}  // namespace racecheck::kernels
