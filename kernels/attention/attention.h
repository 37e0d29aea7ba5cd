// Causal attention over a key/value cache, and rotary position embedding. A head is one row, so
// heads that are interleaved with their gates need only a strided view. Each query is computed
// alone, so its result does not depend on how a prompt is cut into steps. Attention costs
// O(queries * cached tokens * head size).
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/launch.h"

namespace racecheck::kernels {

// With n frequencies, rotates each pair (x[i], x[i + n]) of a head by position * frequency[i].
// Entries from 2n on are not touched.
struct Rope {
  Matrix heads;        // [tokens * heads_per_token, head size].
  Matrix frequencies;  // [1, n], kF32.
  int64_t heads_per_token = 0;
  int64_t first_position = 0;

  Declaration Declare() const;
  void RunOnCpu() const;
};

// The queries belong to the last tokens of the cache. Consecutive query heads share a cached head.
struct Attention {
  Matrix queries;  // [tokens * heads_per_token, head size].
  Matrix keys;     // [cached tokens, key/value heads * head size].
  Matrix values;   // As `keys`.
  Matrix out;      // As `queries`.
  int64_t heads_per_token = 0;

  Declaration Declare() const;
  int Workgroups() const { return static_cast<int>(heads_per_token); }
  std::vector<Step> DeclareWorkgroup(int head) const;
  void RunStep(int head, int step, LocalMemory& weights) const;
};

}  // namespace racecheck::kernels
