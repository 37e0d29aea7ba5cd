// Gives values to a framework's kernels that have no PTX, through its adapter's substitutes.
//
// What an op computes is known only at its end. So its launches take their turns without running,
// and leave their receipts. The substitute then follows them in their stream or graph:
//
//   aten::sum begins
//     launch A (no PTX)     leaves its receipt
//     launch B (no PTX)     leaves its receipt
//   aten::sum ends          the substitute sums on the CPU, and reports A and B as run
//
// See capture/api/substitute.h and ../objects.h.
#pragma once

#include <cstdint>
#include <memory>

#include "capture/api/substitute.h"
#include "virtual/device/computing.h"
#include "virtual/device/streams.h"

namespace racecheck::virtual_gpu {

// For all work that goes to a stream, before it is enqueued or captured.
void DeferIfSubstituted(api::Work& work, const Stream& stream);
// For a launch that has been deferred.
Executor::Step StepToDefer(const api::KernelWork& launch, const Receipt& receipt);

bool AwaitsSubstitute(std::uint32_t operation);
// Enqueues it. The calling thread holds it.
void AddSubstitute(const api::Substitute& substitute);

}  // namespace racecheck::virtual_gpu
