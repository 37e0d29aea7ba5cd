// Follows the order among a cluster's warps, and checks their accesses against it. The ops tell it
// of each access once that is made, and of each barrier, fence and wait. docs/inside-kernels.md
// gives the rules, and docs/execution-method.md the method.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <unordered_map>

#include "ptx/execute/races/shared_log.h"
#include "ptx/execute/races/watch.h"
#include "ptx/execute/warp.h"

namespace racecheck::execute {

class Cluster;

// One op's access, for some lanes.
struct Touch {
  const Op* op = nullptr;
  uint32_t kind = 0;  // In Program::access_kinds.
  uint32_t size = 0;
  Mask lanes = 0;
  // The host's. In shared memory, a lane that takes no part has that of one that does.
  const std::array<uint64_t, kLanes>& addresses;
  bool is_contiguous = false;
};

// A barrier that some warps arrive at, and some wait for.
struct Meeting {
  void Complete() { passed = arrived; }

  Knowledge arrived;
  Knowledge passed;
};

class Monitor {
 public:
  // What a strong load's value is for.
  struct Use {
    bool is_in_waiting_loop = false;
    // Whether a lane's load would have led it the same way with another value.
    std::function<bool(int lane, uint64_t value)> leads_alike;
  };

  // `shared` is that of all of the cluster's blocks.
  Monitor(Cluster& cluster, Watch& watch, std::span<const std::byte> shared);

  void Start(uint64_t cluster_number);
  void End();

  // For plain accesses, and for those of bulk copies.
  void TouchGlobal(Warp& warp, const Touch& touch);
  void TouchShared(Warp& warp, const Touch& touch, bool writes) {
    if (!watches_shared_) return;
    if (!is_logging_ || log_.is_full()) return CheckShared(warp, touch);
    SharedLog::Entry& entry = log_.Append();
    const auto base = reinterpret_cast<uintptr_t>(shared_.data());
    for (uint32_t lane = 0; lane < kLanes; ++lane)
      entry.offsets[lane] = touch.addresses[lane] - base;
    entry.op = touch.op;
    entry.size = touch.size;
    entry.lanes = touch.lanes;
    entry.kind = touch.kind;
    entry.warp = warp.index;
    entry.writes = writes;
    entry.is_contiguous = touch.is_contiguous;
    if (writes) log_.KeepValues(shared_.data());
  }

  // Before a strong read of Warp::places, whose first lane gave that address: whether others have
  // added to the word since the warp last asked. It never says so twice in a row.
  bool HasCounterMoved(Warp& warp, uint64_t address);
  // These bracket a strong access to Warp::places. `addresses` are those that the kernel gave.
  void BeginStrong(const Warp& warp, const Op* op, const std::array<uint64_t, kLanes>& addresses);
  void EndStrong(Warp& warp, const Op* op, const Use& use);
  void Fence(Warp& warp, const AccessKind& kind);

  // All warps of the block have met at a barrier, or have ended.
  void Settle(Block& block);
  // These two are for any other barrier.
  void Arrive(Warp& warp, Knowledge& barrier);
  void Pass(Warp& warp, const Knowledge& barrier);
  Meeting& MbarrierAt(const std::byte* place) { return mbarriers_[place]; }
  void SetUpMbarrier(Warp& warp, const Op* op, int lane, const std::byte* place);
  // An arrival or a wait races with the setting up, unless it follows that.
  void UseMbarrier(Warp& warp, const Op* op, int lane, const std::byte* place);

  void Commit(Warp& warp, Engine engine) { ++warp.strand.groups[static_cast<size_t>(engine)]; }
  // All but the last `pending` groups are complete.
  void Await(Warp& warp, Engine engine, uint64_t pending);
  // The same, for the global memory of its bulk stores too.
  void FinishBulkStores(Warp& warp, uint64_t pending);
  // The mbarrier will complete only after the warp's copies so far.
  void ArriveWithCopies(Warp& warp, const std::byte* mbarrier);
  // These bracket the writes of a bulk copy that completes on that mbarrier.
  void BeginBulkLoad(const std::byte* mbarrier);
  void EndBulkLoad(const std::byte* mbarrier);

  Meeting cluster_barrier;

 private:
  struct Strong {
    Mask global_lanes = 0;
    Mask shared_lanes = 0;
    std::array<uint64_t, kLanes> addresses;
    std::array<uint64_t, kLanes> before;
    bool holds_lock = false;
  };

  Viewpoint ViewOf(Warp& warp) const;
  Accessor AccessorOf(const Viewpoint& view, const Op* op, uint32_t kind_index);
  Clock Release(Warp& warp);
  // `written` has the values of a write, lane after lane, unless those are still in place.
  void Check(Shadow& shadow, Warp& warp, const Touch& touch, uint64_t base, bool writes,
             const std::byte* written = nullptr);
  // Each block must outlive the other blocks' uses of its shared memory.
  void CheckVisits();
  void CheckShared(Warp& warp, const Touch& touch);
  void Replay(const SharedLog::Entry& entry, const std::byte* written);
  // The log holds only accesses whose order is that of now, so this comes before any change.
  void StopLogging();
  void FollowFlag(Warp& warp, const Op* op, int lane, const Use& use);
  // A warp has read a flag that has been forgotten.
  void LoseOrder();

  Cluster& cluster_;
  Watch& watch_;
  const Program& program_;
  const std::span<const std::byte> shared_;
  const uint32_t cluster_size_;
  const bool watches_shared_;
  const bool may_log_;
  bool is_logging_ = false;
  bool has_knowledge_ = false;  // Some warp's is not empty.
  bool has_published_ = false;  // Some warp has, by a flag that other clusters can read.
  bool has_unfollowed_flags_ = false;
  uint32_t first_block_ = 0;
  SharedLog log_;
  Shadow shadow_;
  Flags flags_;
  std::unordered_map<const std::byte*, Meeting> mbarriers_;
  std::unordered_map<const std::byte*, std::pair<Accessor, int>> set_up_by_;  // With the lane.
  // The last access to another block's shared memory: by that block's rank, and the visitor.
  std::map<std::pair<uint32_t, Agent>, Clash> visits_;  // Each lacks its second side.
  bool has_unfinished_stores_ = false;
  Agent bulk_load_ = 0;
  Strong strong_;
};

}  // namespace racecheck::execute
