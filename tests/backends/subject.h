// What the tests of the kernels and of the engine run on: CUDA's plug-in, or the one that
// RACECHECK_TEST_BACKEND names. Its GPUs are real, or those of `racecheck run --virtual`.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "runtime/device/gpu/driver.h"

namespace racecheck::runtime::gpu {

// What the back end has asked of a driver.
struct Requests {
  // A letter for each graph that is built, launched, or given new arguments: B, L or u.
  std::string graphs;
  uint32_t most_waiting_blocks = 0;  // Of one launch of a kernel that waits.
};

// The driver claims no more than this, whatever the GPUs have.
struct Limits {
  int gpus = 1;
  int compute_units = 16;  // Each holds one block.
  bool matrix_instructions = true;
  bool peers = true;
  int64_t free_bytes = 1 << 30;
};

std::unique_ptr<Driver> NewSubject(const Limits& limits, Requests* requests = nullptr);

}  // namespace racecheck::runtime::gpu
