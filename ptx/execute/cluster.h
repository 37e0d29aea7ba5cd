// Blocks that are resident together, and take turns warp by warp. In a launch without clusters,
// each block is one of its own. An object is used again for one cluster after another.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "ptx/execute/device.h"
#include "ptx/execute/warp.h"

namespace racecheck::execute {

using Sides = std::array<uint32_t, 3>;

inline uint64_t Volume(const Sides& sides) { return uint64_t{sides[0]} * sides[1] * sides[2]; }

inline Sides Unflatten(uint64_t number, const Sides& sides) {
  return {static_cast<uint32_t>(number % sides[0]),
          static_cast<uint32_t>(number / sides[0] % sides[1]),
          static_cast<uint32_t>(number / sides[0] / sides[1])};
}

// A block's shared memory has addresses from here, as on an H100, so a null pointer is a stray.
inline constexpr uint32_t kSharedBegin = 1024;

// What all of a launch's threads have in common.
struct Grid {
  Sides blocks;
  Sides block;
  Sides cluster;
  Sides clusters;
  bool names_clusters = false;
  uint32_t dynamic_shared_bytes = 0;
  uint32_t shared_bytes = 0;  // With the static ones.
  uint32_t multiprocessors = 1;
  std::string parameters;
  Range workspace;  // For a cooperative launch's barrier. It is no memory of the program's.
  Device* device = nullptr;
};

class Cluster;

class Block {
 public:
  static constexpr uint32_t kBarriers = 16;

  Block(const Program& program, Cluster& cluster, uint32_t rank);

  void Start(const Sides& cluster_id);

  std::byte* SharedAt(uint64_t address) { return shared_.front().bytes + (address - kSharedBegin); }
  // A whole warp does, whether or not it waits.
  void Arrive(uint32_t barrier, uint32_t threads, Votes votes);
  // A warp's last lane has.
  void NoteExit();

  Cluster& cluster;
  const uint32_t rank;  // In its cluster.
  Sides id = {};
  std::deque<Warp> warps;

 private:
  struct Barrier {
    uint32_t warps = 0;  // That have arrived.
    uint32_t threads = 0;
    Votes votes;
  };

  void ReleaseIfFull(uint32_t barrier);

  std::vector<CacheLine> shared_;
  std::array<Barrier, kBarriers> barriers_;
  uint32_t live_warps_ = 0;
};

class Cluster {
 public:
  enum class State : uint8_t {
    kEnded,
    kRunning,
    kWaiting,  // For global memory to change, as far as can be told, or for others to start.
  };

  Cluster(const Program& program, const Grid& grid, Observer& observer);

  // If it `holds_stores`, it waits once, before its first store to global memory.
  void Start(uint64_t number, bool holds_stores = false);
  // Gives each warp a turn, and adds what they took to `steps`.
  State Pass(uint64_t& steps);

  // Whether all threads have arrived at the cluster's barrier, which then starts again.
  bool PassBarrier();

  // A warp is about to store. If so, it must end its turn instead.
  bool HoldsStore() { return is_held_ = holds_stores_; }

  // A thread has seen something new in global memory, or has ended.
  void NoteNews() {
    has_news_ = true;
    stale_polls_ = steps_in_vain_ = 0;
  }
  void NoteStalePoll(const Warp& warp, const Op* op) {
    ++stale_polls_;
    steps_in_vain_ = 0;
    last_poll_ = {&warp, op, std::countr_zero(warp.active)};
  }
  // These two are for mbarriers.
  void NoteArrival() { steps_in_vain_ = 0; }
  void NoteFailedWait(const Warp& warp, const Op* op) {
    failed_wait_ = {&warp, op, std::countr_zero(warp.active)};
  }
  // There must have been one that was stale.
  Position LastPoll() const { return last_poll_.warp->PositionOf(last_poll_.op, last_poll_.lane); }
  bool TakeNews() { return std::exchange(has_news_, false); }

  const Grid& grid;
  Observer& observer;
  Sides id = {};
  std::deque<Block> blocks;

 private:
  struct Poll {
    const Warp* warp = nullptr;
    const Op* op = nullptr;
    int lane = 0;
  };

  // Ends the launch once all that runs has long done nothing but wait for mbarriers.
  void NoteTurn(uint64_t steps);

  std::vector<Warp*> warps_;
  Poll failed_wait_;  // In the current turn.
  uint64_t steps_in_vain_ = 0;
  Poll last_poll_;
  uint32_t stale_polls_ = 0;
  bool has_news_ = false;
  bool holds_stores_ = false;
  bool is_held_ = false;
};

}  // namespace racecheck::execute
