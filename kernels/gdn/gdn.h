// The two stateful halves of a Gated DeltaNet layer. Both take their rows, which are consecutive
// tokens, one after another, so any number of rows in a launch equals one-row launches bit for bit.
// The cost per row is the size of the state.
#pragma once

#include <cstdint>

#include "kernels/launch.h"

namespace racecheck::kernels {

// A causal convolution per channel, then SiLU. The last tap meets the current token.
struct GdnConv {
  Matrix in;      // [rows, channels].
  Matrix taps;    // [channels, taps], at least two.
  Matrix window;  // [taps - 1, channels]: the latest inputs, oldest first.
  Matrix out;     // [rows, channels], apart from `in`.

  Declaration Declare() const;
  void RunOnCpu(int phase) const;
};

struct GdnShape {
  int64_t key_heads = 0;
  int64_t value_heads = 0;  // A multiple of key_heads; consecutive ones share a key head.
  int64_t key_size = 0;
  int64_t value_size = 0;

  int64_t key_width() const { return key_heads * key_size; }
  int64_t value_width() const { return value_heads * value_size; }
  int64_t channels() const { return 2 * key_width() + value_width(); }
  int64_t KeyHeadOf(int64_t value_head) const { return value_head / (value_heads / key_heads); }
};

// The gated delta rule. For each value head, with q and k of unit length and q scaled by
// 1/sqrt(key_size):
//   alpha = exp(-exp(a_log) * softplus(a + dt_bias))    beta = sigmoid(b)
//   S *= alpha;   S += k * (beta * (v - S'k))';   out = S'q
struct GdnDelta {
  GdnShape shape;
  Matrix qkv;      // [rows, channels]: all of q, then k, then v.
  Matrix a;        // [rows, value_heads].
  Matrix b;        // [rows, value_heads].
  Matrix a_log;    // [1, value_heads].
  Matrix dt_bias;  // [1, value_heads].
  Matrix state;    // [value_heads * key_size, value_size].
  Matrix out;      // [rows, value_width].

  Declaration Declare() const;
  void RunOnCpu(int phase) const;
};

}  // namespace racecheck::kernels
