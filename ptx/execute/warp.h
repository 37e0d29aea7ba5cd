// Thirty-two threads, and which of them run next.
//
// The lanes at one op are a group. The group with the lowest op runs until it reaches another, and
// they merge. So the two sides of a branch meet again where they join:
//
//   0  @p bra 3     lanes with p wait at 3
//   1  add          the others run these two,
//   2  mul
//   3  st           and all run this together
//
// A warp's turn lasts until its lanes all wait, or one gives way.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ptx/execute/program.h"

namespace racecheck::execute {

class Block;
class Monitor;
class Observer;

template <typename Visit>
void ForEachLane(Mask lanes, const Visit& visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

// Thrown to end a launch early.
struct Stop {
  Ending ending = Ending::kUnsupported;
  std::string reason;
  Position at;
  std::string complaint;
  std::optional<Hazard> hang;
};

// Where each lane's access is in the host's memory. One op finds that, and the next makes it.
struct Places {
  enum class Pattern : uint8_t {
    kScattered,   // An inactive lane has a place that can be read.
    kContiguous,  // All lanes are active, and each follows the last. Only the first is set.
    kUniform,     // All have one place. For a kernel's argument, only the first is set.
  };

  std::byte* Of(int lane, uint32_t size) const {
    if (pattern == Pattern::kScattered) return reinterpret_cast<std::byte*>(addresses[lane]);
    const uint64_t offset = pattern == Pattern::kContiguous ? lane * size : 0;
    return reinterpret_cast<std::byte*>(addresses[0] + offset);
  }

  alignas(64) std::array<uint64_t, kLanes> addresses;
  Pattern pattern;
  bool has_global;  // Set only for strong accesses.
  // The lanes whose places matter to races. A plain read needs no later op, and may not set them.
  Mask global_lanes;
  Mask shared_lanes;
};

struct Votes {
  uint32_t yes = 0;
  uint32_t cast = 0;
};

class Warp {
 public:
  enum class Wait : uint8_t {
    kNothing,
    kTurn,     // The warp's next.
    kLanes,    // Others, for the collective op that it is at.
    kBarrier,  // The block's.
  };

  Warp(const Program& program, Block& block, uint32_t index);

  // Makes it ready for a new block.
  void Start(Mask lanes);
  // Returns the steps that it took.
  uint64_t TakeTurn();

  // The rest is for ops.

  template <typename Lane>
  Lane* At(Slot slot) const {
    const auto offset = static_cast<uint32_t>(slot);
    return reinterpret_cast<Lane*>(bases_[offset & 1] + offset);
  }
  Mask& Predicate(Slot slot) const { return *At<Mask>(slot); }
  std::byte* LocalOf(int lane) { return local_.data() + size_t{program.local_bytes} * lane; }

  // Each of these returns what its op should.
  // Sends some of the active lanes to `target`, and the others to `next`.
  const Op* Branch(Mask taken, const Op* target, const Op* next) {
    if (taken == 0) return next;
    if (taken == active) return target;
    return target < next ? Split(active & ~taken, next, target) : Split(taken, target, next);
  }
  // Sends each to an op of its own.
  const Op* Scatter(const std::array<const Op*, kLanes>& targets);
  // For lanes that go back `distance` ops to `target`.
  const Op* Repeat(const Op* target, int64_t distance) {
    fuel_ -= distance;
    return fuel_ > 0 ? target : GiveWay(target);
  }
  // The active lanes stop running, and will go on at `op`.
  const Op* Park(const Op* op, Wait wait);
  // Only these of them do.
  void Park(Mask lanes, const Op* op, Wait wait);
  const Op* EndTurn(const Op* op);
  const Op* Exit(const Op* op);
  void LeaveBarrier();

  // Whether all of `members` that are alive have reached a collective op. If not, it must Park.
  bool HasMet(Mask members) const { return meeting != 0 || (members & live & ~active) == 0; }

  // The active lanes have read words that others may change. Each number sums up theirs.
  // Returns whether they had read the same there last time.
  bool NotePoll(const Op* op, uint64_t addresses, uint64_t values);
  void Sleep(uint32_t nanoseconds) {
    clock_ += nanoseconds;
    fuel_ = 0;
  }
  // Each reading is later, by more and more, so that a kernel which only wastes time soon ends.
  uint64_t ReadClock();

  // Runs `look` and then undoes what it has done to the registers.
  template <typename Look>
  auto Tentatively(const Look& look) {
    spare_registers_ = registers_;
    const auto seen = look();
    std::ranges::copy(spare_registers_, registers_.begin());
    return seen;
  }
  // A hash of all that decides what it does next, but for memory.
  uint64_t Fingerprint() const;
  // The op of one of its lanes, and that lane. It must be alive.
  std::pair<const Op*, int> Whereabouts() const;

  Position PositionOf(const Op* op, int lane) const;
  [[noreturn]] void Fail(Ending ending, std::string reason, const Op* op, int lane) const;

  Mask active = 0;
  Mask live = 0;
  uint64_t warpgroup_products = 0;  // Those of wgmma that it has computed.
  Places places;
  const Program& program;
  Block& block;
  Observer& observer;
  Monitor& monitor;
  Strand strand;
  const uint32_t index;  // In its block.
  alignas(64) std::array<std::array<uint32_t, kLanes>, 3> thread_ids;

  // Lanes can meet at different collective ops. Each group then runs its own, with `meeting` set to
  // the lanes of them all, and their first sources here.
  Mask meeting = 0;
  Mask met_predicates = 0;
  alignas(64) std::array<uint64_t, kLanes> met_values;

  uint64_t extra_steps = 0;      // For ops that take far longer than most.
  bool has_read_shared = false;  // In this turn, and since its last barrier.
  uint32_t barrier = 0;          // The one that it waits at.
  uint32_t barrier_threads = 0;  // 0: all of the block's.
  bool has_arrived = false;
  Votes votes;  // Of its own lanes, at that barrier.
  Votes tally;  // Of the block, at the last one that it left.
  Mask at_cluster_barrier = 0;
  const Op* last_exit = nullptr;
  std::array<std::vector<uint64_t>, kLanes> call_stacks;

 private:
  struct Group {
    const Op* op;
    Mask lanes;
    Wait wait;
  };

  const Op* Split(Mask later, const Op* later_op, const Op* op);
  const Op* GiveWay(const Op* target);
  // Makes the lowest group that can run the active one, and returns its op. Null if there is none.
  const Op* Choose();
  Mask LanesThatMeet() const;
  bool MeetApart();

  std::array<std::byte*, 2> bases_;
  const Op* stop_ = nullptr;  // The active lanes run while their op is below it.
  int64_t fuel_ = 0;
  bool has_turn_ = false;
  uint32_t group_count_ = 0;
  std::array<Group, kLanes> groups_;
  std::unordered_map<uint64_t, uint64_t> polled_;  // The last values, by op and addresses.
  uint32_t stale_polls_ = 0;                       // In a row.
  uint64_t clock_ = 0;
  uint64_t tick_ = 0;
  uint64_t clock_readings_ = 0;
  std::vector<CacheLine> registers_;
  std::vector<CacheLine> spare_registers_;
  std::vector<std::byte> local_;
};

// What Warp::MeetApart needs to know of a collective op, whose first source is `slots[1]` and whose
// mask of members is `slots[2]`.
struct Collective {
  uint32_t source_bits = 0;  // 0 if it has none, and 1 for a predicate.
  bool needs_whole_warp = false;
};

}  // namespace racecheck::execute
