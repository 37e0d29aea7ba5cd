// Blocks that are resident together, and take turns warp by warp. In a launch without clusters,
// each block is one of its own. An object is used again for one cluster after another.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ptx/execute/device.h"
#include "ptx/execute/races/hangs.h"
#include "ptx/execute/races/monitor.h"
#include "ptx/execute/warp.h"

namespace racecheck::execute {

using Sides = std::array<uint32_t, 3>;

inline uint64_t Volume(const Sides& sides) { return uint64_t{sides[0]} * sides[1] * sides[2]; }

inline Sides Unflatten(uint64_t number, const Sides& sides) {
  return {static_cast<uint32_t>(number % sides[0]),
          static_cast<uint32_t>(number / sides[0] % sides[1]),
          static_cast<uint32_t>(number / sides[0] / sides[1])};
}

// Sorting by this shuffles alike on every host. It is the finaliser of SplitMix64.
inline uint64_t Scramble(uint32_t seed, uint64_t number) {
  uint64_t bits = number + seed * 0x9e37'79b9'7f4a'7c15;
  bits = (bits ^ bits >> 30) * 0xbf58'476d'1ce4'e5b9;
  bits = (bits ^ bits >> 27) * 0x94d0'49bb'1331'11eb;
  return bits ^ bits >> 31;
}

// A block's shared memory has addresses from here, as on an H100, so a null pointer is a stray.
inline constexpr uint32_t kSharedBegin = 1024;

// What all of a launch's threads have in common.
struct Grid {
  Sides BlockId(const Sides& cluster_id, uint32_t rank) const {
    Sides id = rank == 0 ? Sides{} : Unflatten(rank, cluster);
    for (int axis = 0; axis < 3; ++axis) id[axis] += cluster_id[axis] * cluster[axis];
    return id;
  }
  // From one block's shared memory to that of the next in its cluster.
  uint32_t shared_stride() const {
    return (shared_bytes / sizeof(CacheLine) + 1) * sizeof(CacheLine);
  }

  Sides blocks;
  Sides block;
  Sides cluster;
  Sides clusters;
  bool names_clusters = false;
  uint32_t dynamic_shared_bytes = 0;
  uint32_t shared_bytes = 0;  // With the static ones.
  uint32_t multiprocessors = 1;
  uint32_t seed = 0;
  std::string parameters;
  Range workspace;  // For a cooperative launch's barrier. It is no memory of the program's.
  Device* device = nullptr;
};

class Cluster;

class Block {
 public:
  static constexpr uint32_t kBarriers = 16;

  Block(const Program& program, Cluster& cluster, uint32_t rank, std::byte* shared);

  void Start(const Sides& cluster_id);

  std::byte* SharedAt(uint64_t address) { return shared_ + (address - kSharedBegin); }
  // A whole warp does, and waits.
  void Arrive(uint32_t barrier, uint32_t threads, Votes votes);
  void ArriveAndGoOn(Warp& warp, uint32_t barrier, uint32_t threads);
  // A warp's last lane has.
  void NoteExit();

  Cluster& cluster;
  const uint32_t rank;  // In its cluster.
  Sides id = {};
  std::deque<Warp> warps;
  Time settled = 0;  // These two are as in a Viewpoint.
  Epoch settled_epoch = 0;

 private:
  struct Barrier {
    uint32_t warps = 0;  // That have arrived.
    uint32_t threads = 0;
    Votes votes;
    Mask gone_on = 0;  // The warps that have arrived and do not wait.
  };

  void ReleaseIfFull(uint32_t barrier);

  std::byte* const shared_;
  std::array<Barrier, kBarriers> barriers_;
  std::map<uint32_t, Knowledge> brought_;  // To each barrier, by the warps that have gone on.
  uint32_t live_warps_ = 0;
};

class Cluster {
 public:
  enum class State : uint8_t {
    kEnded,
    kRunning,
    kWaiting,  // For global memory to change, as far as can be told, or for others to start.
  };

  struct Poll {
    Position position() const { return warp->PositionOf(op, lane); }

    const Warp* warp = nullptr;
    const Op* op = nullptr;
    int lane = 0;
    uint64_t address = 0;  // These two are the lane's, for a flag in global memory.
    uint64_t value = 0;
  };

  Cluster(const Program& program, const Grid& grid, Observer& observer);

  // If it `holds_stores`, it waits once, before its first store to global memory.
  void Start(uint64_t number, bool holds_stores = false);
  // Gives each warp a turn, and adds what they took to `steps`.
  State Pass(uint64_t& steps);

  // Whether all threads have arrived at the cluster's barrier, which then starts again.
  bool PassBarrier();

  // A warp is about to store. If so, it must end its turn instead.
  bool HoldsStore() {
    is_held_ |= holds_stores_;
    return holds_stores_;
  }
  // It lets other clusters run after this pass.
  void Hold() { is_held_ = true; }

  // A thread has seen something new in global memory, or has ended.
  void NoteNews() {
    has_news_ = true;
    stale_polls_ = steps_in_vain_ = 0;
  }
  void NoteStalePoll(const Poll& poll) {
    ++stale_polls_;
    steps_in_vain_ = 0;
    last_poll_ = poll;
  }
  // These two are for mbarriers, and for flags in shared memory.
  void NoteArrival() { steps_in_vain_ = 0; }
  void NoteFailedWait(const Warp& warp, const Op* op) {
    failed_wait_ = {&warp, op, std::countr_zero(warp.active)};
  }
  // There must have been one that was stale.
  const Poll& last_poll() const { return last_poll_; }
  // As Warp::Fingerprint, for all its warps and its shared memory.
  uint64_t Fingerprint() const;
  bool TakeNews() { return std::exchange(has_news_, false); }

  const Grid& grid;
  Observer& observer;
  Sides id = {};
  std::vector<CacheLine> shared;  // Of each block in turn.
  Monitor monitor;
  std::deque<Block> blocks;

 private:
  // Ends the launch once all that runs has long done nothing but wait for those.
  void NoteTurn(uint64_t steps);

  std::vector<Warp*> warps_;
  Poll failed_wait_;  // In the current turn.
  uint64_t steps_in_vain_ = 0;
  Recurrence recurrence_;
  Poll last_poll_;
  uint32_t stale_polls_ = 0;
  bool has_news_ = false;
  bool holds_stores_ = false;
  bool is_held_ = false;
};

}  // namespace racecheck::execute
