// Puts groups of collectives into streams and graphs. A call outside a group is a group of one.
//
// A call itself enqueues nothing. At the group's end, the calls that share a stream or a rank
// become one step, in which all make progress together. In a graph, the last of their nodes has
// that step. See computing.h.
#pragma once

#include <memory>
#include <vector>

#include "virtual/device/collectives/exchange.h"
#include "virtual/device/streams.h"

namespace racecheck {

struct api::CollectiveGroup {
  std::vector<virtual_gpu::CollectiveCall> calls;
};

namespace virtual_gpu {

// The calls have been performed, and so have their ids and nodes.
void EnqueueGroup(const std::vector<CollectiveCall>& calls);

// `enqueued` is a graph's launch, or null for calls that went straight to their streams.
Executor::Step StepOf(const api::CollectiveGroup& group, const std::shared_ptr<Enqueued>& enqueued,
                      bool must_skip);

// Adds the group's step after `pending`, and after the earlier calls of its ranks.
void RunInTurn(const api::CollectiveGroup& group, const std::shared_ptr<Enqueued>& enqueued,
               Frontier& pending);

}  // namespace virtual_gpu
}  // namespace racecheck
