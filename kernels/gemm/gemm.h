// out = in * weight', where a weight's rows are outputs, as checkpoints store them. The sum over K
// may be cut into slices whose partial results meet in a workspace, in slice order, or by atomic
// addition, in whatever order they finish. Atomics apart, an element's bits depend on the config
// and on its own two rows alone, never on how many rows share the launch.
#pragma once

#include <cstdint>

#include "kernels/launch.h"

namespace racecheck::kernels {

// Instruction sets round differently: only kAvx2 fuses its multiply-adds.
enum class Isa : uint8_t { kPortable, kAvx2 };

// The fastest that this processor runs.
Isa BestIsa();

struct GemmConfig {
  enum class Reduction : uint8_t { kWorkspace, kAtomic };

  static constexpr int kMaxSplits = 4;

  int splits = 1;
  Reduction reduction = Reduction::kWorkspace;
  Isa isa = BestIsa();
};

inline constexpr int64_t kMaxPlannedSplitOutputs = 256;

// Splits K where there are too few outputs to fill a device.
GemmConfig PlanGemm(int64_t n, int64_t k);

// The floats of workspace that an [m, n] result needs.
int64_t GemmWorkspaceSize(const GemmConfig& config, int64_t m, int64_t n);

struct Gemm {
  Matrix in;                // [m, k], kF32.
  Matrix weight;            // [n, k], any floating-point type.
  Matrix out;               // [m, n], kF32.
  bool accumulate = false;  // Add to `out`. An atomic reduction always does.
  GemmConfig config;
  Matrix workspace;  // One row of at least GemmWorkspaceSize() floats.

  Declaration Declare() const;
  void RunOnCpu(int phase) const;
};

}  // namespace racecheck::kernels
