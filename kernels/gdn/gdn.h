// The stateful parts of a Gated DeltaNet layer. CONV and DELTA each run one request of request.h,
// whose rows are consecutive tokens, and equal that many one-row requests bit for bit. With a
// destination for each row, the input state is only read, so a caller that accepts rows 0 to j goes
// on from destination j and recomputes nothing. The cost per row is the size of the state.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/gdn/request.h"
#include "kernels/launch.h"

namespace racecheck::kernels {

struct GdnShape {
  int64_t key_heads = 0;
  int64_t value_heads = 0;  // A multiple of key_heads; consecutive ones share a key head.
  int64_t key_size = 0;
  int64_t value_size = 0;
  int64_t taps = 0;

  int64_t key_width() const { return key_heads * key_size; }
  int64_t value_width() const { return value_heads * value_size; }
  int64_t channels() const { return 2 * key_width() + value_width(); }
  int64_t gate_width() const { return gdn::GateStrideBytes(value_heads) / 4; }
  int64_t window_size() const { return (taps - 1) * channels(); }
  int64_t state_size() const { return key_size * value_width(); }
  int64_t KeyHeadOf(int64_t value_head) const { return value_head / (value_heads / key_heads); }
};

// Fills the gate block:  decay = exp(-exp(a_log) * softplus(a + dt_bias)),  beta = sigmoid(b).
struct GdnGates {
  Matrix a;        // [rows, value heads].
  Matrix b;        // As `a`.
  Matrix a_log;    // [1, value heads].
  Matrix dt_bias;  // As `a_log`.
  Matrix gates;    // [rows, gate_width()].

  Declaration Declare() const;
  void RunOnCpu() const;
};

// What both phases take. A state's address in a request is its row in `states`, counting from 1.
struct GdnOperands {
  gdn::Encoded request;
  Matrix in;   // The tile: [up to 32, channels].
  Matrix out;  // The same rows, apart from `in`.
  Matrix states;
  // How many tokens the input state has seen. States are tagged with this count, so that a trace
  // shows when a request starts from the wrong one.
  int64_t position = 0;
};

// A causal convolution per channel, then SiLU. The last tap meets the current token. A state is the
// latest taps - 1 inputs, oldest first. Rows with destinations of their own are a workgroup each.
struct GdnConv : GdnOperands {
  Matrix taps;  // [channels, taps].

  Declaration Declare() const;
  int Workgroups() const;
  std::vector<Step> DeclareWorkgroup(int workgroup) const;
  void RunStep(int workgroup, int step, LocalMemory& local) const;
};

// The gated delta rule, with a workgroup for each value head. `in` holds all of q, then k, then v.
// With q and k of unit length, and q scaled by 1/sqrt(key_size):
//   S *= decay;   S += k * (beta * (v - S'k))';   out = S'q
struct GdnDelta : GdnOperands {
  Matrix gates;  // A row for each of the request's.
  int64_t key_size = 0;

  Declaration Declare() const;
  int Workgroups() const { return static_cast<int>(gdn::Decoded(request).value_heads()); }
  std::vector<Step> DeclareWorkgroup(int head) const;
  void RunStep(int head, int step, LocalMemory& local) const;
};

// Consecutive tokens of one sequence, and where their states go.
struct GdnRun {
  int64_t first_row = 0;  // In the activations.
  int64_t rows = 0;
  int64_t position = 0;
  int state = 0;                      // The input state's row in `states`.
  std::span<const int> destinations;  // One for each row; or none, to update in place.
};

// Why the CPU kernels cannot run this shape; empty if they can.
std::string_view GdnRefusal(const GdnShape& shape);

// Cuts a run of any length into requests, to be launched in order. The shape was not refused.
std::vector<GdnConv> PlanGdnConv(const GdnShape& shape, const GdnRun& run, const Matrix& in,
                                 const Matrix& taps, const Matrix& windows, const Matrix& out);
std::vector<GdnDelta> PlanGdnDelta(const GdnShape& shape, const GdnRun& run, const Matrix& in,
                                   const Matrix& gates, const Matrix& states, const Matrix& out);

}  // namespace racecheck::kernels
