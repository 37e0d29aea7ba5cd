// Turns a launch into a call of its GPU kernel. The call touches only what the launch declares,
// besides flags, mailboxes and the alarm. It needs no GPU toolkit, and costs O(1).
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/gpu/arguments.h"
#include "kernels/launch.h"

namespace racecheck::kernels::gpu {

struct Device {
  bool matrix_instructions = false;
  // How many blocks of one launch are sure to be resident, whatever else the GPU is running. A
  // kernel that waits gets no more.
  int resident_blocks = 1;
  // A wait that outlasts the watchdog sets this. Launches that may overlap have different ones.
  int32_t* alarm = nullptr;
};

// Fails for a kernel that has no GPU code, or a shape that its GPU code cannot take.
absl::StatusOr<Call> Plan(const Launch& launch, const Device& device);

}  // namespace racecheck::kernels::gpu
