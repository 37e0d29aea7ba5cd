#include "ptx/execute/races/hangs.h"

#include <string>
#include <utility>
#include <vector>

#include "ptx/execute/cluster.h"

namespace racecheck::execute {
namespace {

constexpr size_t kMostPasses = 256;

// It keeps the first, and the first at another line or in another call.
class Waiters {
 public:
  void Add(const Warp& warp, const Op* op, int lane) {
    Position at = warp.PositionOf(op, lane);
    const auto [file, line] = warp.program.calls[op - warp.program.ops.data()];
    std::string call;
    if (line != 0 && !file.empty() && (line != at.line || file != at.file)) {
      call = std::string(file.substr(file.rfind('/') + 1)) + ":" + std::to_string(line);
    }
    if (sides_.size() > 1) return;
    if (sides_.size() == 1 && sides_[0].at.line == at.line && calls_[0] == call) return;
    sides_.push_back({std::move(at)});
    calls_.push_back(std::move(call));
  }

  Hazard In(Hazard hang) const {
    hang.sides = sides_;
    for (size_t side = 0; side < calls_.size(); ++side) {
      if (calls_[side].empty()) continue;
      const std::string which = calls_.size() == 1 ? "" : side == 0 ? "first " : "second ";
      hang.detail += "; the " + which + "wait is called from " + calls_[side];
    }
    return hang;
  }

 private:
  std::vector<Hazard::Side> sides_;
  std::vector<std::string> calls_;  // Each is empty unless its side has been inlined.
};

std::string Blocks(uint64_t count) {
  return std::to_string(count) + (count == 1 ? " block" : " blocks");
}

}  // namespace

Recurrence::Verdict Recurrence::Add(uint64_t fingerprint) {
  if (!seen_.insert(fingerprint).second) return Verdict::kRepeats;
  return seen_.size() < kMostPasses ? Verdict::kUndecided : Verdict::kChanges;
}

Hazard HangAtFlags(std::span<const Cluster* const> clusters, uint64_t unstarted) {
  const Cluster::Poll& first = clusters.front()->last_poll();
  Hazard hang = {.address = first.address, .size = first.op->size};
  Waiters waiters;
  for (const Cluster* cluster : clusters) {
    const Cluster::Poll& poll = cluster->last_poll();
    waiters.Add(*poll.warp, poll.op, poll.lane);
  }
  const uint64_t waiting = clusters.size() * clusters.front()->blocks.size();
  hang.detail = "it holds " + std::to_string(first.value) + ", which does not end the wait; " +
                Blocks(waiting) + " of the launch cannot go on, and nothing is left to write it";
  hang.advice = "make every block or rank that is waited for arrive, also one that has no work";
  if (unstarted == 0) return waiters.In(hang);
  hang.detail += " but " + Blocks(unstarted) + " for which the device has no room";
  hang.advice =
      "launch no more blocks than can be resident together; a cooperative launch checks that";
  return waiters.In(hang);
}

Hazard HangAtBarriers(const Cluster& cluster) {
  Hazard hang = {.detail = "each warp that is left waits at a barrier that too few others reach",
                 .advice = "make all the threads that a barrier counts reach it"};
  Waiters waiters;
  for (const Block& block : cluster.blocks) {
    for (const Warp& warp : block.warps) {
      if (warp.live == 0) continue;
      const auto [op, lane] = warp.Whereabouts();
      waiters.Add(warp, op, lane);
    }
  }
  return waiters.In(hang);
}

Hazard HangInSharedMemory(const Warp& warp, const Op* op, int lane) {
  Waiters waiters;
  waiters.Add(warp, op, lane);
  return waiters.In(
      {.detail =
           "it waits for an mbarrier or a flag in shared memory that nothing is left to change",
       .advice = "make every warp that is waited for arrive; for an mbarrier, check its count, the "
                 "bytes that it expects and the wait's parity"});
}

}  // namespace racecheck::execute
