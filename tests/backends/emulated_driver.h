// A Driver whose GPUs are the host's emulation. Nothing runs until the host synchronises, and then
// the streams take turns, the newest first, so work that lacks a wait runs too early. It refuses
// what a vendor would: work put on a stream of a GPU that is not in use, and a graph destroyed
// while it runs.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "kernels/gpu/emulator.h"
#include "runtime/device/gpu/driver.h"

namespace racecheck::runtime::gpu {

struct Emulation {
  int gpus = 1;
  int compute_units = 16;  // Each holds one block.
  bool matrix_instructions = true;
  bool peers = true;
  int64_t memory_bytes = 1 << 30;
  kernels::gpu::StartOrder order = kernels::gpu::StartOrder::kAscending;
  // Gets a letter for each graph that is built, launched, or given new arguments: B, L or u.
  std::string* graph_log = nullptr;
};

std::unique_ptr<Driver> NewEmulatedDriver(const Emulation& emulation);

}  // namespace racecheck::runtime::gpu
