// The small kernels: each makes one pass over its rows. Activations are fp32; weights may have any
// floating-point type.
#pragma once

#include "kernels/launch.h"

namespace racecheck::kernels {

// Copies between matrices of one shape and type, on any devices or the host.
struct Copy {
  Matrix from;
  Matrix to;

  Declaration Declare() const;
  void RunOnCpu() const;
};

struct Zero {
  Matrix out;

  Declaration Declare() const;
  void RunOnCpu() const;
};

// out[r] = table[ids[r]]. Every id must be a row of the table.
struct Embed {
  Matrix table;
  Matrix ids;  // [rows, 1], kI32.
  Matrix out;

  Declaration Declare() const;
  void RunOnCpu() const;
};

// out = in / sqrt(mean(in^2) + epsilon) * (weight_offset + weight), row by row. May run in place.
struct RmsNorm {
  Matrix in;
  Matrix weight;  // [1, cols].
  Matrix out;
  float epsilon = 0;
  float weight_offset = 0;  // 1 for weights that are stored centred on zero.

  Declaration Declare() const;
  void RunOnCpu() const;
};

// values *= activation(gate).
struct Gate {
  enum class Activation : uint8_t { kSilu, kSigmoid };

  Matrix values;
  Matrix gate;
  Activation activation = Activation::kSilu;

  Declaration Declare() const;
  void RunOnCpu() const;
};

// sum += addend.
struct Add {
  Matrix sum;
  Matrix addend;

  Declaration Declare() const;
  void RunOnCpu() const;
};

}  // namespace racecheck::kernels
