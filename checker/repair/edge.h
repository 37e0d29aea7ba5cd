// An order to add to a trace.
#pragma once

#include <cstdint>
#include <optional>
#include <tuple>

#include "absl/container/inlined_vector.h"
#include "checker/rules/finding.h"

namespace racecheck::checker {

// Positions in lists of ops: first in a file's, then in that of each graph on the way down.
using Path = absl::InlinedVector<uint64_t, 2>;

// One run of an op.
struct End {
  Path path;
  uint32_t process = 0;
  SiteId site{};
  std::optional<QueueId> queue;
  uint64_t earliest_position = 0;  // See Allocations.
};

using EdgeIdentity = std::tuple<uint64_t, uint32_t, Path, uint32_t, Path>;

struct Edge {
  EdgeIdentity identity() const;
  Edge Flipped() const { return {to, from, graph_id, cause}; }
  // Whether `from` stands later than `to` in one file, and so would have to be issued sooner.
  bool GoesAgainstFile() const;
  // Whether that would put it before an allocation that it needs.
  bool OutrunsAllocation() const;

  End from;
  End to;
  // If not 0, both ends are ops of this graph, and the edge is added to it for every launch.
  uint64_t graph_id = 0;
  FindingKey cause;
};

// The simplest edge that puts `from` before `to`: between them if they stand in one list, and
// otherwise between the launches that do. Nothing if one is a launch that runs the other.
std::optional<Edge> EdgeBetween(const OpInfo& from, const OpInfo& to, FindingKey cause);

// An edge between just these two runs, for graphs that meet midway, where neither launch can wait
// for the whole of the other.
Edge ExactEdgeBetween(const OpInfo& from, const OpInfo& to, FindingKey cause);

}  // namespace racecheck::checker
