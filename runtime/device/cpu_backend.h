// CPU devices. A stream is a thread with a queue, so work is really asynchronous and a missing wait
// is a real race. Events are counters: posting releases, waiting acquires, and a waiter sleeps, so
// any number of devices makes progress on one core. Once a watchdog has ended a hang, the devices
// drop all further launches.
#pragma once

#include <memory>

#include "runtime/device/backend.h"

namespace racecheck::runtime {

// Each stream runs a launch's workgroups on up to `threads` threads.
std::unique_ptr<Backend> NewCpuBackend(int threads = 1);

}  // namespace racecheck::runtime
