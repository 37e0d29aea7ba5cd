// Runs one launch of a kernel on the host's cores. docs/execution-method.md describes how.
//
// Without a seed, blocks start in rising order. A launch whose threads all wait for memory to
// change is suspended, and its owner resumes it later. The same inputs give the same bits on any
// host.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "ptx/execute/device.h"
#include "ptx/execute/outcome.h"
#include "ptx/execute/program.h"

namespace racecheck::execute {

struct LaunchConfig {
  std::array<uint32_t, 3> grid = {1, 1, 1};
  std::array<uint32_t, 3> block = {1, 1, 1};
  std::array<uint32_t, 3> cluster = {};  // Zeros if the launch names none.
  uint32_t dynamic_shared_bytes = 0;
  std::vector<std::string> arguments;
  bool is_cooperative = false;

  uint32_t multiprocessors = 1;
  uint64_t resident_blocks = 1;  // How many the device can hold at once.
  uint64_t budget = UINT64_MAX;  // In steps.
  uint32_t host_threads = 1;     // The most that it may use.
  uint32_t seed = 0;  // Any but 0 shuffles the warps, and the blocks if all can be resident.
};

class Launch {
 public:
  Launch(std::shared_ptr<const Program> program, LaunchConfig config, Device& device);
  ~Launch();

  enum class State : uint8_t {
    kEnded,
    kAdvanced,  // It waits, but has seen something new since it was resumed.
    kWaiting,
  };

  // Runs until it ends or waits. On its `last_chance` it polls for much longer, and ends
  // unless it sees something new.
  State Resume(bool last_chance = false);

  // For one that waits. It polls a little more, and returns whether that only repeats a state, so
  // that it will write nothing until something else does. If not, it may have advanced or ended.
  bool Repeats();

  // Once it has ended.
  const Outcome& outcome() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace racecheck::execute
