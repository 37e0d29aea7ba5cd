// Conditional nodes. A body's nodes run one after another, in an order that their edges allow.
#pragma once

#include <memory>

#include "virtual/device/computing.h"
#include "virtual/device/graphs.h"

namespace racecheck::virtual_gpu {

void CreateCondition(Handle* handle, Handle graph, unsigned value, unsigned flags);

// Both are as in steps.h. The first is for the start of each launch of the graph.
Executor::Step StepToResetConditions(const Graph& graph);
Executor::Step StepOfConditional(const Node& node, const std::shared_ptr<Enqueued>& enqueued,
                                 bool must_skip = false);

}  // namespace racecheck::virtual_gpu
