// What the strong writes of one launch publish, and what its strong reads learn from them.
//
// A write publishes what its warp has released to a scope that both sides include. An update passes
// on what the writes before it published. A read learns only as much as the oldest value would tell
// it that leads it the same way:
//
//   left by an earlier launch   flag = 1
//   the producer                data = 7; release flag = 2
//   the consumer                while (acquire flag == 0) {}  use(data)
//
// The consumer may read 2, but 1 would have ended its loop too, so it does not follow the producer.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ptx/execute/races/knowledge.h"

namespace racecheck::execute {

// One address of a strong load, store or atomic.
struct FlagAccess {
  // Whether its thread learns the value. One that leaves the value as it was is no write.
  bool reads() const { return kind.mode == AccessKind::Mode::kRead || kind.returns; }
  bool writes() const { return after != before; }
  bool is_update() const { return kind.mode == AccessKind::Mode::kAtomic; }

  const AccessKind& kind;
  uint64_t address = 0;
  uint32_t size = 0;
  uint64_t before = 0;
  uint64_t after = 0;
  bool is_in_waiting_loop = false;
  // Set if the value decides one branch and nothing else: whether another would decide it alike.
  std::function<bool(uint64_t value)> leads_alike;
};

// The index of the oldest value that an access could have read to the same effect. It read the
// last.
template <typename Values>
size_t OldestAlike(const Values& values, const FlagAccess& access) {
  size_t oldest = values.size() - 1;
  while (oldest > 0 && access.leads_alike && access.leads_alike(values[oldest - 1].value)) --oldest;
  return oldest;
}

// Gives a warp what a flag has published to that scope, or keeps it for the warp's next fence.
inline void Learn(Knowledge& known, const AccessKind& kind, Scope scope, const Clock& published) {
  if (scope <= kind.scope) (kind.acquires ? known.ordered : known.observed[scope]).Join(published);
}

struct Publication {
  Clock to_all;     // That is, to all threads of the launch that can reach the flag.
  Clock to_system;  // A part of that.
  Clock offered;    // These two are as Knowledge has them.
  Clock reached;
};

class Flags {
 public:
  // `all` is the scope of the threads that can reach this memory.
  explicit Flags(Scope all) : all_(all) {}

  bool Has(uint64_t address) const { return flags_.contains(address); }
  void Clear() {
    if (!flags_.empty()) flags_.clear();
  }

  void Read(const Viewpoint& view, const FlagAccess& access) const;
  // `done` is all that precedes the write. The result lasts until the next.
  Publication& Write(const Viewpoint& view, const FlagAccess& access, const Clock& done);

 private:
  struct Version {
    uint64_t value = 0;
    bool is_own = false;  // It was written by a strong access of this launch.
    bool is_update = false;
    Publication published;
  };
  struct Flag {
    std::vector<Version> versions;  // The last few.
    // What its last value publishes only within a block or a cluster, by the number of that.
    std::map<std::pair<Scope, uint32_t>, Clock> narrow;
    // What the last few warps have released to it. Their later strong writes publish that again.
    std::vector<std::pair<Agent, ByScope>> releases;
  };

  const Scope all_;
  std::unordered_map<uint64_t, Flag> flags_;
};

}  // namespace racecheck::execute
