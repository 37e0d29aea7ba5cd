// The steps of work that only reads and writes memory, as all in a conditional body does.
//
// Making a step needs the stand-in's lock, and running it does not. A copy of one that has not
// started runs the work again.
#pragma once

#include <memory>

#include "virtual/device/computing.h"

namespace racecheck::virtual_gpu {

// Empty if there is nothing to do. `enqueued` is null if the device computes nothing. With
// `must_skip`, it is unknown whether the work would run.
Executor::Step StepOf(const api::Work& work, const std::shared_ptr<Enqueued>& enqueued,
                      bool must_skip = false);
Executor::Kind KindOfStep(const api::Work& work);

}  // namespace racecheck::virtual_gpu
