// Finds the op at which two flows part.
//
// A difference counts only if something that matters depends on it. So the search starts at the
// results, and walks back through the ops that are unlike their counterparts, along the values
// that differ. It never reaches set-up or staging whose readers come out the same. What matters is,
// in this order:
//   1. what reaches the host;
//   2. what an op boils down to a few bytes, as one that picks a token from logits does;
//   3. a result that nothing reads.
// The last two do not count if the difference comes from stale memory.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "checker/diff/flow/lineup.h"

namespace racecheck::checker::diff::flow {

struct Parting {
  enum class Reach : uint8_t { kHost, kBoiledDown, kUnread };

  // The first op, in each run that has it.
  std::array<std::optional<NodeId>, 2> nodes;
  Reach reach = Reach::kHost;
  std::array<uint64_t, 2> spread = {};  // How many ops lie between it and the results.
};

struct Search {
  std::optional<Parting> parting;
  // An op whose results matter, and are cut into other pieces than its counterpart's.
  std::optional<std::pair<int, NodeId>> incomparable;
  bool has_extra_results = false;  // Of other requests or devices.
};

Search FindParting(const Lineup& lineup);

// The inputs of an op that are not those of `counterpart`, which is in the other run.
std::vector<const Value*> OtherInputs(const Lineup& lineup, int side, NodeId id,
                                      std::optional<NodeId> counterpart);

// Whether the op has no counterpart, and only makes values narrower where they change device.
bool RoundsAtBoundary(const Lineup& lineup, int side, NodeId id);

}  // namespace racecheck::checker::diff::flow
