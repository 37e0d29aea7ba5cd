// Finds the op at which two flows part.
//
// The search starts at the results that differ, and walks back through the ops that are unlike
// their counterparts, along the values that differ. So it never reaches set-up or staging whose
// readers come out the same.
#pragma once

#include <array>
#include <optional>

#include "checker/diff/flow/lineup.h"
#include "checker/diff/flow/results.h"

namespace racecheck::checker::diff::flow {

struct Parting {
  // The first op, in each run that has it.
  std::array<std::optional<NodeId>, 2> nodes;
  Reach reach = Reach::kHost;
  std::array<uint64_t, 2> spread = {};  // How many ops lie between it and the results.
};

std::optional<Parting> FindParting(const Lineup& lineup, Results results);

// Whether the op has no counterpart, and only makes values narrower where they change device.
bool RoundsAtBoundary(const Lineup& lineup, int side, NodeId id);

}  // namespace racecheck::checker::diff::flow
