#include "kernels/elementwise/elementwise.h"

#include <cmath>
#include <cstring>

#include "kernels/numeric.h"
#include "kernels/vectorized.h"

namespace racecheck::kernels {
namespace {

void MultiplyBySilu(const float* z, float* y, int64_t count) {
  Vectorized([=] {
    for (int64_t i = 0; i < count; ++i) y[i] *= Silu(z[i]);
  });
}

void MultiplyBySigmoid(const float* z, float* y, int64_t count) {
  Vectorized([=] {
    for (int64_t i = 0; i < count; ++i) y[i] *= Sigmoid(z[i]);
  });
}

}  // namespace

Declaration Copy::Declare() const {
  return OnePhase("copy", {Access::Read("source", from), Access::Write("destination", to)});
}

void Copy::RunOnCpu() const {
  for (int64_t r = 0; r < to.rows; ++r) {
    std::memcpy(to.Row<std::byte>(r), from.Row<std::byte>(r), to.row_bytes());
  }
}

Declaration Zero::Declare() const { return OnePhase("zero", {Access::Write("output", out)}); }

void Zero::RunOnCpu() const {
  for (int64_t r = 0; r < out.rows; ++r) std::memset(out.Row<std::byte>(r), 0, out.row_bytes());
}

Declaration Embed::Declare() const {
  return OnePhase("embed", {Access::Gather("weight", table), Access::Read("tokens", ids),
                            Access::Write("output", out)});
}

void Embed::RunOnCpu() const {
  for (int64_t r = 0; r < out.rows; ++r) WidenRow(table, *ids.Row<int32_t>(r), out.Row(r));
}

Declaration RmsNorm::Declare() const {
  return OnePhase("rms_norm", {Access::Read("input", in), Access::Read("weight", weight),
                               Access::Write("output", out)});
}

void RmsNorm::RunOnCpu() const {
  const std::vector<float> gain = Widen(weight);
  for (int64_t r = 0; r < in.rows; ++r) {
    const float* x = in.Row(r);
    float* y = out.Row(r);
    const float scale = 1 / std::sqrt(Dot(x, x, in.cols) / static_cast<float>(in.cols) + epsilon);
    for (int64_t i = 0; i < in.cols; ++i) y[i] = x[i] * scale * (weight_offset + gain[i]);
  }
}

Declaration Gate::Declare() const {
  return OnePhase(activation == Activation::kSilu ? "silu_gate" : "sigmoid_gate",
                  {Access::Read("gate", gate), Access::Update("values", values)});
}

void Gate::RunOnCpu() const {
  const auto multiply = activation == Activation::kSilu ? MultiplyBySilu : MultiplyBySigmoid;
  for (int64_t r = 0; r < values.rows; ++r) multiply(gate.Row(r), values.Row(r), values.cols);
}

Declaration Add::Declare() const {
  return OnePhase("add", {Access::Read("addend", addend), Access::Update("sum", sum)});
}

void Add::RunOnCpu() const {
  for (int64_t r = 0; r < sum.rows; ++r) {
    const float* x = addend.Row(r);
    float* y = sum.Row(r);
    for (int64_t i = 0; i < sum.cols; ++i) y[i] += x[i];
  }
}

}  // namespace racecheck::kernels
