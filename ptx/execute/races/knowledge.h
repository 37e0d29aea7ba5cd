// What a warp knows of the accesses of others, by PTX's memory model.
//
// A warp counts as one thread, so its own lanes never race. Its asynchronous copies and products
// are agents of their own, which it follows only once it has waited for them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "ptx/execute/outcome.h"
#include "ptx/execute/races/clock.h"

namespace racecheck::execute {

using Scope = AccessKind::Scope;
// It orders all that one host thread runs of a launch.
using Time = uint64_t;

// What carries out an op's accesses to shared memory.
enum class Engine : uint8_t {
  kThread,
  // Each of the next three completes in groups. Its epoch is the number of the group.
  kCopies,      // cp.async.
  kBulkStores,  // Bulk copies out of shared memory.
  kProducts,    // wgmma.
  kBulkLoads,   // Bulk copies into it, which complete on an mbarrier.
  kBulkWrites,  // What kBulkStores do to global memory, in their groups. No op has it.
};

// An agent is a block's number and one of these slots. The first 32 are the block's warps.
inline constexpr uint16_t kSlotOfAllWarps = 32;
constexpr uint16_t SlotOf(Engine engine, uint32_t warp) {
  return engine == Engine::kThread ? warp : 32 + 32 * static_cast<uint32_t>(engine) + warp;
}
constexpr uint16_t SlotOfMbarrier(uint32_t offset) { return 256 + offset / sizeof(uint64_t); }
constexpr Agent AgentOf(uint32_t block, uint16_t slot) { return Agent{block} << 16 | slot; }

// Whether the clock knows of what that agent did in that epoch.
inline bool Covers(const Clock& clock, uint32_t block, uint16_t slot, Epoch epoch) {
  return epoch < clock.Of(AgentOf(block, slot)) ||
         (slot < kSlotOfAllWarps && epoch < clock.Of(AgentOf(block, kSlotOfAllWarps)));
}

// Clocks for each scope, from the narrowest.
class ByScope {
 public:
  bool operator==(const ByScope&) const = default;
  Clock& operator[](Scope scope) { return clocks_[static_cast<size_t>(scope)]; }
  const Clock& operator[](Scope scope) const { return clocks_[static_cast<size_t>(scope)]; }

 private:
  std::array<Clock, 4> clocks_;
};
inline constexpr Scope kScopes[] = {Scope::kBlock, Scope::kCluster, Scope::kDevice, Scope::kSystem};

// All of it passes through a barrier. So one thread may set the flag after others have fenced, and
// others may fence after one has read it.
struct Knowledge {
  void Join(const Knowledge& other) {
    ordered.Join(other.ordered);
    reached.Join(other.reached);
    offered.Join(other.offered);
    counted.Join(other.counted);
    for (const Scope scope : kScopes) {
      fenced[scope].Join(other.fenced[scope]);
      observed[scope].Join(other.observed[scope]);
    }
    has_passed_old_value |= other.has_passed_old_value;
  }

  // Whether a flag that it has read has published that.
  bool HasObserved(uint32_t block, uint16_t slot, Epoch epoch) const {
    return std::ranges::any_of(
        kScopes, [&](Scope scope) { return Covers(observed[scope], block, slot, epoch); });
  }

  Clock ordered;     // What happens before its next access.
  ByScope fenced;    // What a flag that it sets will publish.
  ByScope observed;  // What the flags that it has read have published, for its next fence.
  Clock reached;     // What came before those flags were set, published or not.
  // The rest only words a report.
  Clock offered;                      // What they published to any scope.
  Clock counted;                      // What came before additions that its waits did not need.
  bool has_passed_old_value = false;  // Its last wait needed no write of this launch.
};

// One warp's part in the order.
struct Strand {
  Knowledge knowledge;
  Time since = 0;                       // Its accesses from then on have not been released.
  Epoch epoch = 0;                      // That which began then.
  std::array<uint64_t, 4> groups = {};  // How many each engine has committed.
  Time counter_seen = 0;                // These two are for Monitor::HasCounterMoved.
  bool has_given_way = false;
  uint32_t segment = 0;  // See phases.h.
};

// A warp as it makes an access.
struct Viewpoint {
  uint32_t cluster() const { return block / cluster_size; }
  // What it has done before its epoch, and what precedes that.
  Clock Snapshot() const {
    Clock clock = strand.knowledge.ordered;
    clock.Raise(AgentOf(block, warp), epoch());
    clock.Raise(AgentOf(block, kSlotOfAllWarps), settled_epoch);
    return clock;
  }
  Time since() const { return std::max(strand.since, settled); }
  Epoch epoch() const { return std::max(strand.epoch, settled_epoch); }

  Strand& strand;
  uint32_t block;  // Those of a cluster have consecutive numbers.
  uint32_t cluster_size;
  uint8_t warp;
  Time settled;  // What its block's warps did before then has passed a barrier of them all.
  Epoch settled_epoch;
};

}  // namespace racecheck::execute
