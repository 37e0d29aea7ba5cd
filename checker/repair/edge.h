// An order to add to a trace.
#pragma once

#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>

#include "checker/job/finding.h"

namespace racecheck::checker {

// Where an op is written down: in its file's list, or in a graph's.
struct End {
  uint64_t position = 0;
  uint32_t process = 0;
  SiteId site{};
  std::optional<QueueId> queue;
};

struct Edge {
  auto identity() const {
    return std::tuple(graph_id, from.process, from.position, to.process, to.position);
  }
  Edge Flipped() const { return {to, from, graph_id, cause}; }

  End from;
  End to;
  uint64_t graph_id = 0;  // If not 0, both ends are ops of this graph.
  FindingKey cause;
};

using EdgeIdentity = decltype(std::declval<Edge>().identity());

// The edge that puts `from` before `to`: between them if they stand in one list, and otherwise
// between the launches that do. Nothing if one is a launch that runs the other.
std::optional<Edge> EdgeBetween(const OpInfo& from, const OpInfo& to, FindingKey cause);

}  // namespace racecheck::checker
