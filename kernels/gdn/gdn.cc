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

Matrix StateAt(const GdnOperands& operands, uint32_t address) {
  return operands.states.Rows(address - 1, 1);
}

// Of the state that has seen `rows` of the request's rows.
uint64_t TagAfter(const GdnOperands& operands, int64_t rows) {
  return operands.position + rows + 1;
}

// Rows [begin, end) of a request.
struct RowRange {
  int64_t begin;
  int64_t end;
};

// Adds the writes of these columns of the rows' states.
void AddStateWrites(const GdnOperands& operands, RowRange rows, int64_t column, int64_t width,
                    std::vector<Access>& accesses) {
  const gdn::Decoded request(operands.request);
  for (int64_t row = request.Has(gdn::kSeparateState) ? rows.begin : rows.end - 1; row < rows.end;
       ++row) {
    const Matrix state = StateAt(operands, request.destination(row)).Cols(column, width);
    accesses.push_back(Access::Write("state", state).Tagged(TagAfter(operands, row + 1)));
  }
}

RowRange RowsOfWorkgroup(const GdnConv& conv, int workgroup) {
  const gdn::Decoded request(conv.request);
  if (request.Has(gdn::kSeparateState)) return {workgroup, workgroup + 1};
  return {0, request.rows()};
}

// CONV sees one list: the window's entries, then the inputs. Row r reads `taps` of them from r on.
std::vector<Access> AccessesOf(const GdnConv& conv, RowRange rows) {
  const gdn::Decoded request(conv.request);
  const int64_t window = conv.taps.cols - 1;
  const int64_t first_input = std::max<int64_t>(0, rows.begin - window);
  std::vector<Access> accesses = {
      Access::Read("input",
                   conv.in.Rows(request.first_row() + first_input, rows.end - first_input)),
      Access::Read("weight", conv.taps),
      Access::Write("output",
                    conv.out.Rows(request.first_row() + rows.begin, rows.end - rows.begin))};
  if (rows.begin < window) {
    const Matrix entries = StateAt(conv, request.state()).Reshaped(conv.in.cols);
    accesses.push_back(Access::Read("state", entries.Rows(rows.begin, window - rows.begin))
                           .Tagged(TagAfter(conv, 0)));
  }
  AddStateWrites(conv, rows, 0, conv.states.cols, accesses);
  return accesses;
}

GdnShape ShapeOf(const GdnDelta& delta) {
  const gdn::Decoded request(delta.request);
  return {request.key_heads(), request.value_heads(), delta.key_size,
          delta.out.cols / request.value_heads()};
}

// Of `count` value heads: one, or all of them.
std::vector<Access> AccessesOf(const GdnDelta& delta, int64_t head, int64_t count) {
  const gdn::Decoded request(delta.request);
  const GdnShape shape = ShapeOf(delta);
  const Matrix in =
      delta.in.Rows(request.first_row(), request.Has(gdn::kReuseFirstRow) ? 1 : request.rows());
  const int64_t key_column = shape.KeyHeadOf(head) * shape.key_size;
  const int64_t key_width = (shape.KeyHeadOf(head + count - 1) + 1) * shape.key_size - key_column;
  const int64_t column = head * shape.value_size;
  const int64_t width = count * shape.value_size;
  const Matrix state =
      StateAt(delta, request.state()).Cols(column * shape.key_size, width * shape.key_size);
  std::vector<Access> accesses = {
      Access::Read("query", in.Cols(key_column, key_width)),
      Access::Read("key", in.Cols(shape.key_width() + key_column, key_width)),
      Access::Read("value", in.Cols(2 * shape.key_width() + column, width)),
      Access::Read("decay", delta.gates.Cols(head, count)),
      Access::Read("beta", delta.gates.Cols(shape.value_heads + head, count)),
      Access::Read("state", state).Tagged(TagAfter(delta, 0)),
      Access::Write("output",
                    delta.out.Rows(request.first_row(), request.rows()).Cols(column, width))};
  AddStateWrites(delta, {0, request.rows()}, column * shape.key_size, state.cols, accesses);
  return accesses;
}

}  // namespace

Declaration GdnGates::Declare() const {
  return OnePhase("gdn_gates", {Access::Read("a", a), Access::Read("b", b),
                                Access::Read("a_log", a_log), Access::Read("dt_bias", dt_bias),
                                Access::Write("gates", gates.Cols(0, 2 * a.cols))});
}

void GdnGates::RunOnCpu() const {
  const std::vector<float> log_rate = Widen(a_log);
  const std::vector<float> bias = Widen(dt_bias);
  for (int64_t r = 0; r < a.rows; ++r) {
    for (int64_t head = 0; head < a.cols; ++head) {
      gates.Row(r)[head] =
          std::exp(-std::exp(log_rate[head]) * Softplus(a.Row(r)[head] + bias[head]));
      gates.Row(r)[a.cols + head] = Sigmoid(b.Row(r)[head]);
    }
  }
}

Declaration GdnConv::Declare() const {
  return OnePhase("gdn_conv", AccessesOf(*this, {0, gdn::Decoded(request).rows()}));
}

int GdnConv::Workgroups() const {
  const gdn::Decoded decoded(request);
  return decoded.Has(gdn::kSeparateState) ? static_cast<int>(decoded.rows()) : 1;
}

std::vector<Step> GdnConv::DeclareWorkgroup(int workgroup) const {
  return {{.name = "gdn_conv", .accesses = AccessesOf(*this, RowsOfWorkgroup(*this, workgroup))}};
}

void GdnConv::RunStep(int workgroup, int /*step*/, LocalMemory& local) const {
  const gdn::Decoded decoded(request);
  const RowRange rows = RowsOfWorkgroup(*this, workgroup);
  const Matrix window = StateAt(*this, decoded.state()).Reshaped(in.cols);
  const auto entry = [&](int64_t index) {
    return index < window.rows ? window.Row(index)
                               : in.Row(decoded.first_row() + index - window.rows);
  };
  local = Widen(taps);
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    float* y = out.Row(decoded.first_row() + r);
    std::fill_n(y, in.cols, 0.0F);
    for (int64_t tap = 0; tap < taps.cols; ++tap) {
      const float* x = entry(r + tap);
      for (int64_t c = 0; c < in.cols; ++c) y[c] += local[c * taps.cols + tap] * x[c];
    }
    std::transform(y, y + in.cols, y, Silu);
  }
  // In place, each entry moves to a lower one, so none is overwritten before it is read.
  const Matrix next = StateAt(*this, decoded.destination(rows.end - 1)).Reshaped(in.cols);
  for (int64_t i = 0; i < next.rows; ++i) std::copy_n(entry(rows.end + i), in.cols, next.Row(i));
}

Declaration GdnDelta::Declare() const {
  return OnePhase("gdn_delta", AccessesOf(*this, 0, Workgroups()));
}

std::vector<Step> GdnDelta::DeclareWorkgroup(int head) const {
  return {{.name = "gdn_delta", .accesses = AccessesOf(*this, head, 1)}};
}

void GdnDelta::RunStep(int head, int /*step*/, LocalMemory& local) const {
  const gdn::Decoded decoded(request);
  const GdnShape shape = ShapeOf(*this);
  const int64_t state_size = key_size * shape.value_size;
  const auto own_state = [&](uint32_t address) {
    return StateAt(*this, address).Row(0) + head * state_size;
  };
  // A state that is updated in place needs no carrying, and scalars stay in registers.
  const bool separate = decoded.Has(gdn::kSeparateState);
  const gdn::Scratch scratch = gdn::PlaceScratch(decoded.state_tiles());
  local.resize((separate ? scratch.scalars_at() : scratch.carried_at()) * gdn::kPageFloats);
  const int64_t staged = decoded.state_tiles() * gdn::kPageFloats;
  const std::span query = std::span(local).first(key_size);
  const std::span key = std::span(local).subspan(staged, key_size);
  const std::span delta = std::span(local).subspan(2 * staged, shape.value_size);
  float* state = own_state(decoded.state());
  if (separate) {
    float* carried = &local[scratch.carried_at() * gdn::kPageFloats];
    std::copy_n(state, state_size, carried);
    state = carried;
  }

  const int64_t key_column = shape.KeyHeadOf(head) * key_size;
  const int64_t value_column = head * shape.value_size;
  for (int64_t r = 0; r < decoded.rows(); ++r) {
    const float* x = in.Row(decoded.first_row() + (decoded.Has(gdn::kReuseFirstRow) ? 0 : r));
    ScaleToLength(x + key_column, 1 / std::sqrt(static_cast<float>(key_size)), query);
    ScaleToLength(x + shape.key_width() + key_column, 1, key);
    AdvanceHead({.query = query,
                 .key = key,
                 .value = x + 2 * shape.key_width() + value_column,
                 .alpha = gates.Row(r)[head],
                 .beta = gates.Row(r)[shape.value_heads + head]},
                Matrix::Dense({}, state, DType::kF32, key_size, shape.value_size), delta,
                out.Row(decoded.first_row() + r) + value_column);
    if (separate) std::copy_n(state, state_size, own_state(decoded.destination(r)));
  }
}

}  // namespace racecheck::kernels
