// The barriers of a warp, a block and a cluster.
#include "ptx/execute/cluster.h"
#include "ptx/execute/instructions/families.h"

namespace racecheck::execute {
namespace {

// The barrier's number and its count of threads are in slots 0 and 1.
std::pair<uint32_t, uint32_t> BarrierOf(Warp& warp, const Op* op) {
  const int lane = std::countr_zero(warp.active);
  return {warp.At<uint32_t>(op->slots[0])[lane] % Block::kBarriers,
          warp.At<uint32_t>(op->slots[1])[lane]};
}

// The warp arrives once all of its lanes wait.
const Op* Wait(Warp& warp, const Op* op) {
  std::tie(warp.barrier, warp.barrier_threads) = BarrierOf(warp, op);
  warp.votes.yes += std::popcount(warp.Predicate(op->slots[2]) & warp.active);
  warp.votes.cast += std::popcount(warp.active);
  return warp.Park(op + 1, Warp::Wait::kBarrier);
}

const Op* Arrive(Warp& warp, const Op* op) {
  const auto [barrier, threads] = BarrierOf(warp, op);
  if (std::countr_zero(warp.active) == std::countr_zero(warp.live))
    warp.block.ArriveAndGoOn(warp, barrier, threads);
  return op + 1;
}

const Op* CountVotes(Warp& warp, const Op* op) {
  Broadcast(warp, op->slots[0], warp.tally.yes);
  return op + 1;
}

template <bool kNeedsAll>
const Op* TestVotes(Warp& warp, const Op* op) {
  const bool holds = kNeedsAll ? warp.tally.yes == warp.tally.cast : warp.tally.yes != 0;
  Commit(warp, op->slots[0], holds ? kAllLanes : 0);
  return op + 1;
}

const Op* ArriveInCluster(Warp& warp, const Op* op) {
  warp.monitor.Arrive(warp, warp.monitor.cluster_barrier.arrived);
  warp.at_cluster_barrier |= warp.active;
  warp.block.cluster.PassBarrier();
  return op + 1;
}

const Op* WaitInCluster(Warp& warp, const Op* op) {
  // Threads that it waits for may have ended meanwhile.
  const bool is_over =
      (warp.at_cluster_barrier & warp.active) == 0 || warp.block.cluster.PassBarrier();
  if (!is_over) {
    --warp.extra_steps;  // Waiting is no step, so a cluster that only waits is seen to hang.
    return warp.Park(op, Warp::Wait::kTurn);
  }
  warp.monitor.Pass(warp, warp.monitor.cluster_barrier.passed);
  return op + 1;
}

void DecodeClusterBarrier(Decoder& d) {
  d.TakeOneOf({"relaxed", "acquire", "release"});
  const std::string_view action = d.TakeOneOf({"arrive", "wait"});
  d.Require(!action.empty());
  d.Emit(action == "arrive" ? ArriveInCluster : WaitInCluster);
}

void DecodeReducingBarrier(Decoder& d) {
  const std::string_view question = d.TakeOneOf({"popc", "and", "or"});
  d.Require(!question.empty() && d.Take(question == "popc" ? "u32" : "pred"));
  const size_t last = d.operand_count() - 1;
  d.Require(last == 2 || last == 3);
  d.EmitFast<Wait>({d.In(1, 32), last == 3 ? d.In(2, 32) : d.Constant(0, 32), d.In(last, 1)});
  if (question == "popc") d.Emit(CountVotes, {d.Out(0, 32)});
  if (question != "popc")
    d.Emit(question == "and" ? TestVotes<true> : TestVotes<false>, {d.Out(0, 1)});
}

void DecodeBarrier(Decoder& d) {
  d.Take("aligned");
  if (d.Take("cluster")) return DecodeClusterBarrier(d);
  d.Take("cta");
  if (d.Take("red")) return DecodeReducingBarrier(d);
  const std::string_view action = d.TakeOneOf({"sync", "arrive"});
  d.Require(!action.empty());
  if (action == "sync" && d.Take("warp")) return EmitWaitForLanes(d, d.In(0, 32));
  const Slot threads = d.operand_count() > 1 ? d.In(1, 32) : d.Constant(0, 32);
  if (action == "arrive") EmitWaitForLanes(d, d.Constant(kAllLanes, 32));
  d.Emit(action == "sync" ? Vectorised<Wait>(d.simd()) : Arrive,
         {d.In(0, 32), threads, d.Constant(0, 1)});
}

constexpr Row kRows[] = {{"bar", DecodeBarrier}, {"barrier", DecodeBarrier}};

}  // namespace

std::span<const Row> BarrierInstructions() { return kRows; }

}  // namespace racecheck::execute
