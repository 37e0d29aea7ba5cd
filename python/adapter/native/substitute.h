// Computes an op with its CPU kernel, for a virtual device that cannot run the op's own kernels.
// That device's memory is the host's, so CPU tensors can alias it. See capture/api/substitute.h.
#pragma once

#include <vector>

#include "python/adapter/native/running_op.h"
#include "python/adapter/native/tensors.h"

namespace racecheck::pytorch {

// For an op that has ended. If it has no CPU kernel, the ATen op around it is computed instead.
void SubstituteIfAwaited(RunningOp& op, const std::vector<c10::IValue>& outputs,
                         const Tensors& tensors);

}  // namespace racecheck::pytorch
