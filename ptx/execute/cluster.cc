#include "ptx/execute/cluster.h"

#include <algorithm>
#include <cstring>

namespace racecheck::execute {

Block::Block(const Program& program, Cluster& cluster, uint32_t rank)
    : cluster(cluster), rank(rank), shared_(cluster.grid.shared_bytes / sizeof(CacheLine) + 1) {
  for (uint32_t warp = 0; warp * kLanes < Volume(cluster.grid.block); ++warp) {
    warps.emplace_back(program, *this, warp);
  }
}

void Block::Start(const Sides& cluster_id) {
  const Grid& grid = cluster.grid;
  id = rank == 0 ? Sides{} : Unflatten(rank, grid.cluster);
  for (int axis = 0; axis < 3; ++axis) id[axis] += cluster_id[axis] * grid.cluster[axis];
  std::memset(shared_.data(), 0, shared_.size() * sizeof(CacheLine));
  barriers_ = {};
  live_warps_ = warps.size();
  uint64_t threads = Volume(grid.block);
  for (Warp& warp : warps) {
    warp.Start(threads >= kLanes ? kAllLanes : (Mask{1} << threads) - 1);
    threads -= kLanes;
  }
}

void Block::Arrive(uint32_t barrier, uint32_t threads, Votes votes) {
  Barrier& state = barriers_[barrier];
  state = {state.warps + 1, threads, {state.votes.yes + votes.yes, state.votes.cast + votes.cast}};
  ReleaseIfFull(barrier);
}

void Block::NoteExit() {
  --live_warps_;
  for (uint32_t barrier = 0; barrier < kBarriers; ++barrier) {
    if (barriers_[barrier].warps != 0) ReleaseIfFull(barrier);
  }
}

void Block::ReleaseIfFull(uint32_t barrier) {
  const Barrier state = barriers_[barrier];
  // A barrier that names the whole block counts warps that have ended, as one that names none does.
  const bool is_for_all = state.threads == 0 || state.threads >= warps.size() * kLanes;
  if (state.warps * kLanes < (is_for_all ? live_warps_ * kLanes : state.threads)) return;
  barriers_[barrier] = {};
  for (Warp& warp : warps) {
    if (!warp.has_arrived || warp.barrier != barrier) continue;
    warp.tally = state.votes;
    warp.LeaveBarrier();
  }
}

Cluster::Cluster(const Program& program, const Grid& grid, Observer& observer)
    : grid(grid), observer(observer) {
  for (uint32_t rank = 0; rank < Volume(grid.cluster); ++rank) {
    for (Warp& warp : blocks.emplace_back(program, *this, rank).warps) warps_.push_back(&warp);
  }
}

void Cluster::Start(uint64_t number, bool holds_stores) {
  holds_stores_ = holds_stores;
  id = Unflatten(number, grid.clusters);
  for (Block& block : blocks) block.Start(id);
  NoteNews();
}

Cluster::State Cluster::Pass(uint64_t& steps) {
  const uint64_t before = steps;
  bool is_alive = false;
  for (Warp* warp : warps_) {
    const uint64_t turn = warp->live != 0 ? warp->TakeTurn() : 0;
    if (turn != 0) NoteTurn(turn);
    steps += turn;
    is_alive |= warp->live != 0;
  }
  if (!is_alive) return State::kEnded;
  if (std::exchange(is_held_, false)) {
    holds_stores_ = false;
    return State::kWaiting;
  }
  if (steps == before) {
    throw Stop{Ending::kWaitedInVain, "its threads wait at barriers that the others never reach"};
  }
  // Each warp may poll once before any sees what the last has written.
  if (stale_polls_ <= 2 * warps_.size()) return State::kRunning;
  stale_polls_ = 0;
  return State::kWaiting;
}

void Cluster::NoteTurn(uint64_t steps) {
  // A loop that tests an mbarrier may end by itself, so it gets as long as one that polls a flag.
  constexpr uint64_t kMostStepsInVain = 1 << 23;
  const auto [warp, op, lane] = std::exchange(failed_wait_, {});
  steps_in_vain_ = warp == nullptr ? 0 : steps_in_vain_ + steps;
  if (warp == nullptr || steps_in_vain_ <= kMostStepsInVain) return;
  warp->Fail(Ending::kWaitedInVain, "it waits for an mbarrier that nothing completes", op, lane);
}

bool Cluster::PassBarrier() {
  const auto is_missing = [](const Warp* warp) {
    return (warp->live & ~warp->at_cluster_barrier) != 0;
  };
  if (std::ranges::any_of(warps_, is_missing)) return false;
  for (Warp* warp : warps_) warp->at_cluster_barrier = 0;
  return true;
}

}  // namespace racecheck::execute
