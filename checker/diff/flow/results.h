// The ops whose results matter, and are not those of the other run.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "checker/diff/flow/lineup.h"

namespace racecheck::checker::diff::flow {

// Why a result matters, the strongest reason first.
enum class Reach : uint8_t {
  kHost,        // It reaches the host, or holds a labelled request's rows.
  kBoiledDown,  // An op makes a few bytes of it, as one that picks a token from logits does.
  kUnread,      // Nothing reads it, so it may be all that the program was run for.
};

// An op boils an input down if that is this many times the size of all that it writes.
inline constexpr uint64_t kBoilingRatio = 8;

struct Results {
  using Nodes = std::array<std::vector<NodeId>, 2>;  // Of each run.

  Nodes& of(Reach reach) { return differing[static_cast<size_t>(reach)]; }

  std::array<Nodes, 3> differing;
  // The run and the op of one that is cut into other pieces than its counterpart.
  std::optional<std::pair<int, NodeId>> incomparable;
  // Likewise, of one that the run with more devices reads back, and the other does not.
  std::optional<std::pair<int, NodeId>> extra;
};

Results FindDifferingResults(const Lineup& lineup);

}  // namespace racecheck::checker::diff::flow
