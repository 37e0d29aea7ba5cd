// Hashes an op's tensors under --digests, on a GPU. A virtual device hashes what it runs itself.
//
// Each tensor is copied to the host once its op has ended, so the host waits for every op. The log
// does not show that wait, and races are found as without it.
#pragma once

#include <optional>
#include <vector>

#include "capture/log/execution_records.h"
#include "python/adapter/native/running_op.h"

namespace racecheck::pytorch {

// Nothing unless digests are wanted, and the op's work has been enqueued to run.
std::optional<std::vector<log::Value>> ValuesOf(const RunningOp& op,
                                                const std::vector<c10::IValue>& outputs);

}  // namespace racecheck::pytorch
