#include "ptx/execute/cluster.h"

#include <algorithm>
#include <cstring>

#include "ptx/execute/observer.h"

namespace racecheck::execute {

Block::Block(const Program& program, Cluster& cluster, uint32_t rank, std::byte* shared)
    : cluster(cluster), rank(rank), shared_(shared) {
  for (uint32_t warp = 0; warp * kLanes < Volume(cluster.grid.block); ++warp) {
    warps.emplace_back(program, *this, warp);
  }
}

void Block::Start(const Sides& cluster_id) {
  const Grid& grid = cluster.grid;
  id = grid.BlockId(cluster_id, rank);
  std::memset(shared_, 0, grid.shared_stride());
  barriers_ = {};
  brought_.clear();
  live_warps_ = warps.size();
  uint64_t threads = Volume(grid.block);
  for (Warp& warp : warps) {
    warp.Start(threads >= kLanes ? kAllLanes : (Mask{1} << threads) - 1);
    threads -= kLanes;
  }
}

void Block::Arrive(uint32_t barrier, uint32_t threads, Votes votes) {
  Barrier& state = barriers_[barrier];
  state = {state.warps + 1,
           threads,
           {state.votes.yes + votes.yes, state.votes.cast + votes.cast},
           state.gone_on};
  ReleaseIfFull(barrier);
}

void Block::ArriveAndGoOn(Warp& warp, uint32_t barrier, uint32_t threads) {
  cluster.monitor.Arrive(warp, brought_[barrier]);
  barriers_[barrier].gone_on |= Mask{1} << warp.index;
  Arrive(barrier, threads, {});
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
  const bool is_for_all = state.threads == 0 || state.threads == warps.size() * kLanes;
  // One that has arrived and then ended counts only once, and only up to its arrival.
  uint32_t expected = live_warps_;
  ForEachLane(state.gone_on, [&](int index) { expected += warps[index].live == 0; });
  if (state.warps * kLanes < (is_for_all ? expected * kLanes : state.threads)) return;
  barriers_[barrier] = {};
  const auto waits = [&](const Warp& warp) { return warp.has_arrived && warp.barrier == barrier; };
  if (is_for_all && state.gone_on == 0) {
    cluster.monitor.Settle(*this);
  } else {
    Knowledge all = std::exchange(brought_[barrier], {});
    for (Warp& warp : warps) {
      const bool arrives_by_ending = warp.live == 0 && (state.gone_on >> warp.index & 1) == 0;
      if (waits(warp) || (is_for_all && arrives_by_ending)) cluster.monitor.Arrive(warp, all);
    }
    for (Warp& warp : warps) {
      if (waits(warp)) cluster.monitor.Pass(warp, all);
    }
  }
  for (Warp& warp : warps) {
    if (!waits(warp)) continue;
    warp.tally = state.votes;
    warp.LeaveBarrier();
  }
}

Cluster::Cluster(const Program& program, const Grid& grid, Observer& observer)
    : grid(grid),
      observer(observer),
      shared(Volume(grid.cluster) * grid.shared_stride() / sizeof(CacheLine)),
      monitor(*this, observer.watch, std::as_bytes(std::span(shared))) {
  for (uint32_t rank = 0; rank < Volume(grid.cluster); ++rank) {
    std::byte* const own = shared[rank * (grid.shared_stride() / sizeof(CacheLine))].bytes;
    for (Warp& warp : blocks.emplace_back(program, *this, rank, own).warps) warps_.push_back(&warp);
  }
}

void Cluster::Start(uint64_t number, bool holds_stores) {
  holds_stores_ = holds_stores;
  id = Unflatten(number, grid.clusters);
  for (Block& block : blocks) block.Start(id);
  monitor.Start(number);
  NoteNews();
  if (grid.seed == 0) return;
  std::ranges::sort(warps_, {}, [&](const Warp* warp) {
    return Scramble(grid.seed, number << 16 | (warp->block.rank * kLanes + warp->index));
  });
}

uint64_t Cluster::Fingerprint() const {
  uint64_t hash = HashOf(std::as_bytes(std::span(shared)));
  for (const Warp* warp : warps_) hash = hash * 31 + warp->Fingerprint();
  return hash;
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
  if (!is_alive) {
    monitor.End();
    return State::kEnded;
  }
  if (std::exchange(is_held_, false)) {
    holds_stores_ = false;
    return State::kWaiting;
  }
  if (steps == before) {
    throw Stop{.ending = Ending::kWaitedInVain,
               .reason = "its threads wait at barriers that the others never reach",
               .hang = HangAtBarriers(*this)};
  }
  // Each warp may poll once before any sees what the last has written.
  if (stale_polls_ <= 2 * warps_.size()) return State::kRunning;
  stale_polls_ = 0;
  return State::kWaiting;
}

void Cluster::NoteTurn(uint64_t steps) {
  // A loop that tests an mbarrier may end by itself, so it gets as long as one that polls a flag.
  constexpr uint64_t kMostStepsInVain = 1 << 23;
  const Poll wait = std::exchange(failed_wait_, {});
  steps_in_vain_ = wait.warp == nullptr ? 0 : steps_in_vain_ + steps;
  if (steps_in_vain_ <= kMostStepsInVain) return recurrence_.Clear();
  // One warp's turn may change nothing while another counts its tries.
  const Recurrence::Verdict verdict =
      recurrence_.Add(Fingerprint() + reinterpret_cast<uintptr_t>(wait.warp));
  if (verdict == Recurrence::Verdict::kUndecided) return;
  Stop stop = {Ending::kWaitedInVain, "it waits for an mbarrier or a flag that nothing completes",
               wait.position()};
  if (verdict == Recurrence::Verdict::kRepeats) {
    stop.hang = HangInSharedMemory(*wait.warp, wait.op, wait.lane);
  }
  throw Stop(std::move(stop));
}

bool Cluster::PassBarrier() {
  const auto is_missing = [](const Warp* warp) {
    return (warp->live & ~warp->at_cluster_barrier) != 0;
  };
  if (std::ranges::any_of(warps_, is_missing)) return false;
  for (Warp* warp : warps_) {
    if (warp->at_cluster_barrier == 0) monitor.Arrive(*warp, monitor.cluster_barrier.arrived);
    warp->at_cluster_barrier = 0;
  }
  monitor.cluster_barrier.Complete();
  return true;
}

}  // namespace racecheck::execute
