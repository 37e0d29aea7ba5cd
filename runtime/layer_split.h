// The one rule that divides layers among dies. Die i of D owns [L*i/D, L*(i+1)/D), rounded down:
// the ranges are contiguous and non-empty, and differ in length by at most one. A split that cannot
// be made is refused; it never falls back to fewer dies.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace racecheck::runtime {

inline constexpr int kMaxDies = 16;

struct LayerRange {
  int begin = 0;
  int end = 0;
};

struct SplitOverrides {
  // The cut between exactly two dies, if positive. The second die keeps at least one layer.
  int boundary = 0;
  // Where each die but the first begins. Beats `boundary`. If invalid, it is dropped whole.
  std::vector<int> boundaries;
};

struct LayerSplit {
  std::vector<LayerRange> dies;
  std::string warning;  // Why `boundaries` was dropped, if it was.
};

absl::StatusOr<LayerSplit> SplitLayers(int layers, int dies, const SplitOverrides& overrides = {});

}  // namespace racecheck::runtime
