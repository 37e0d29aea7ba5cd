// Logs the blocks of PyTorch's caching allocator, and the tensors that they hold.
#pragma once

#include <vector>

#include "python/adapter/native/running_op.h"

namespace racecheck::pytorch {

// For an op that has ended: its results, if it allocated them.
void DescribeNewTensors(const RunningOp& op, const std::vector<c10::IValue>& outputs);

// Logs the block of a pinned tensor that the op has just made. It must still be the current one.
void LogIfPinned(const RunningOp& op, const std::vector<c10::IValue>& outputs);

}  // namespace racecheck::pytorch
