// Runs launches on CPU threads. Workgroups start in index order, on whichever thread is free. One
// that must wait is set aside and its thread takes the next, so all are resident at once and any
// number of threads gives the same result. Setting a flag releases, and seeing it acquires.
#pragma once

#include <memory>

#include "kernels/launch.h"
#include "kernels/watchdog.h"

namespace racecheck::kernels {

class Executor {
 public:
  // `threads` counts the caller's. Executors whose launches wait for each other share a watchdog,
  // which outlives them. If the system refuses some of the threads, it makes do with fewer.
  Executor(int threads, Watchdog& watchdog);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  // One launch at a time, on a thread that the watchdog counts. False if it ended a wait, which
  // leaves the outputs undefined.
  [[nodiscard]] bool Run(const Launch& launch);

 private:
  class Pool;

  int threads_;
  Watchdog& watchdog_;
  std::unique_ptr<Pool> pool_;  // Started by the first launch that can use it.
};

// Runs a launch that waits for no other.
[[nodiscard]] bool RunAlone(const Launch& launch, int threads = 1);

}  // namespace racecheck::kernels
