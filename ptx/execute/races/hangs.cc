#include "ptx/execute/races/hangs.h"

#include <string>

#include "ptx/execute/cluster.h"

namespace racecheck::execute {
namespace {

constexpr size_t kMostPasses = 256;

// It keeps the first, and the first at another line.
void AddWaiter(Position at, Hazard& hang) {
  const bool is_new =
      hang.sides.empty() || (hang.sides.size() == 1 && hang.sides[0].at.line != at.line);
  if (is_new) hang.sides.push_back({std::move(at)});
}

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
  for (const Cluster* cluster : clusters) AddWaiter(cluster->last_poll().position(), hang);
  const uint64_t waiting = clusters.size() * clusters.front()->blocks.size();
  hang.detail = "it holds " + std::to_string(first.value) + ", which does not end the wait; " +
                Blocks(waiting) + " of the launch cannot go on, and nothing is left to write it";
  hang.advice = "make every block or rank that is waited for arrive, also one that has no work";
  if (unstarted == 0) return hang;
  hang.detail += " but " + Blocks(unstarted) + " for which the device has no room";
  hang.advice =
      "launch no more blocks than can be resident together; a cooperative launch checks that";
  return hang;
}

Hazard HangAtBarriers(const Cluster& cluster) {
  Hazard hang = {.detail = "each warp that is left waits at a barrier that too few others reach",
                 .advice = "make all the threads that a barrier counts reach it"};
  for (const Block& block : cluster.blocks) {
    for (const Warp& warp : block.warps) {
      if (warp.live == 0) continue;
      const auto [op, lane] = warp.Whereabouts();
      AddWaiter(warp.PositionOf(op, lane), hang);
    }
  }
  return hang;
}

Hazard HangInSharedMemory(const Position& at) {
  return {.sides = {{at}},
          .detail =
              "it waits for an mbarrier or a flag in shared memory that nothing is left to change",
          .advice =
              "make every warp that is waited for arrive; for an mbarrier, check its count, the "
              "bytes that it expects and the wait's parity"};
}

}  // namespace racecheck::execute
