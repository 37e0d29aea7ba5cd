#include "ptx/execute/races/wording.h"

#include <tuple>
#include <utility>

namespace racecheck::execute {
namespace {

std::pair<const char*, const char*> WordsFor(Lack lack) {
  switch (lack) {
    case Lack::kAnyOrder:
      break;
    case Lack::kBarrier:
      return {"a barrier is missing: two warps of one block make these accesses with none between",
              "put a barrier between them, such as `__syncthreads()`; if the bytes are a flag or a "
              "lock, make both accesses atomic"};
    case Lack::kWait:
      return {"a wait is missing: the first access is asynchronous, and may still be under way",
              "wait for its group or its mbarrier, and if another warp started it, then put a "
              "barrier after that wait"};
    case Lack::kAcquire:
      return {"a fence is missing: the second thread has seen a flag, but has not acquired it",
              "load the flag with acquire order, or put a `__threadfence()` after the load; the "
              "scope must include both threads"};
    case Lack::kRelease:
      return {"a fence is missing: a flag is set after the first access, but does not release it",
              "store the flag with release order, or put a `__threadfence()` before the store; its "
              "reader must acquire it too"};
    case Lack::kScope:
      return {"the scope is too narrow: an atomic or a fence does not include both threads",
              "widen its scope to the device"};
    case Lack::kCount:
      return {"a wait may end too early: other arrivals can bring the counter to its bound",
              "wait until all that may add to the counter have done so, or give each producer a "
              "flag of its own"};
    case Lack::kLife:
      return {"a block may have ended while another still uses its shared memory",
              "put a barrier of the cluster before the end, such as `cluster.sync()`"};
    case Lack::kReset:
      return {
          "a reset may be missing: a wait ended on a value that this launch did not have to write",
          "reset the flag before each launch, or wait for a value that is new each time"};
  }
  return {"nothing orders the two blocks",
          "give each block its own bytes, use atomics, or order the two: by a cluster's barrier, "
          "by a flag that a block's barrier precedes, or by splitting the kernel"};
}

}  // namespace

void Describe(Lack lack, Hazard& hazard) {
  std::tie(hazard.detail, hazard.advice) = WordsFor(lack);
}

std::string DescribePhase(bool lacks_acquire, bool lacks_release) {
  if (lacks_acquire)
    return "which has seen a flag, but has not acquired it at a scope of both sides";
  return lacks_release
             ? "which then sets a flag, but does not release it to all devices and the host"
             : "";
}

}  // namespace racecheck::execute
