// Runs the GPU kernels' own source on the host, with a fibre for each thread. A warp runs as far
// ahead of the others as its barriers let it, and on-chip memory starts as NaNs, so a missing
// barrier gives a wrong result. A block that waits keeps its slot, as it does on a GPU. A shuffle
// or barrier that only some threads reach aborts the process. One host thread uses all of this.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/gpu/arguments.h"

namespace racecheck::kernels::gpu {

// Which end of a grid, and of a block, starts first. A GPU promises neither.
enum class StartOrder : uint8_t { kAscending, kDescending };

class EmulatedLaunch {
 public:
  // `free_slots` counts the blocks that the GPU has room for. Its launches share it.
  EmulatedLaunch(const Call& call, int& free_slots, StartOrder order = StartOrder::kAscending);
  EmulatedLaunch(const EmulatedLaunch&) = delete;
  EmulatedLaunch& operator=(const EmulatedLaunch&) = delete;
  ~EmulatedLaunch();  // Only once it has finished.

  // Runs each block that has a slot until it finishes or waits. True once all have finished.
  bool Advance();

 private:
  class Block;

  const Call call_;
  int& free_slots_;
  StartOrder order_;
  int64_t started_ = 0;
  std::vector<std::unique_ptr<Block>> waiting_;
};

}  // namespace racecheck::kernels::gpu
