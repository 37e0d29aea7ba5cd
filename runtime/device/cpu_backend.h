// CPU devices. A stream is a thread with a queue, so work is really asynchronous and a missing wait
// is a real race. Events and barriers are counters: posting releases, waiting acquires, and a
// waiter sleeps, so any number of devices makes progress on one core.
#pragma once

#include <memory>

#include "runtime/device/backend.h"

namespace racecheck::runtime {

std::unique_ptr<Backend> NewCpuBackend();

}  // namespace racecheck::runtime
