// Which call each op of a captured trace came from, so that `confirm` can ask another run of the
// program to hold it back. Unlike the lowering's own, its memory grows with the number of ops.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "capture/log/replay.h"

namespace racecheck::lower {

// Of one op. Those that only order others have none, and so a thread of 0.
struct OpOrigin {
  log::Turn turn;
  uint64_t time_ns = 0;
  bool is_host_access = false;
};

// Those of one process.
class Origins {
 public:
  struct Found {
    log::Party party;
    uint64_t time_ns = 0;  // Of its call, or of the host's access.
  };

  void SetProcess(uint32_t place) { process_ = place; }
  // In the order of the trace. Graphs are numbered from 1, and 0 is none.
  void AddGraph(std::vector<OpOrigin> ops) { graphs_.push_back(std::move(ops)); }
  void AddOp(const OpOrigin& origin, uint64_t launched_graph) {
    ops_.push_back({origin, launched_graph});
  }

  // `inner` counts the ops of the graph that it launches, from 1.
  std::optional<Found> Of(uint64_t position, uint32_t inner) const;

 private:
  struct Entry {
    OpOrigin origin;
    uint64_t graph = 0;
  };

  uint32_t process_ = 0;
  std::vector<Entry> ops_;
  std::vector<std::vector<OpOrigin>> graphs_;
};

}  // namespace racecheck::lower
