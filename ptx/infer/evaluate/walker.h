// Takes threads through the blocks of one function, in order. Both ways out of a branch are taken,
// and where they meet again each register becomes a choice between its two values.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "ptx/infer/evaluate/device.h"
#include "ptx/infer/evaluate/frame.h"
#include "ptx/infer/evaluate/threads.h"

namespace racecheck::footprint {

using Arrivals = std::map<uint32_t, State>;  // By block.

class Walker {
 public:
  Walker(SymbolicDevice& device, Frame& frame, const Scope& scope)
      : device_(device), algebra_(device.algebra), frame_(frame), scope_(scope) {}

  // Gives the threads that return, if any do.
  std::optional<State> RunFunction(State state);
  // Runs one iteration of a loop, or a whole function. Gives the threads that leave or go round.
  Arrivals RunBlocks(uint32_t loop, uint32_t first, State state);
  // Merges threads with those that have reached the block already.
  void Arrive(uint32_t block, State state, Arrivals& arrivals);

 private:
  Arrivals RunBlock(uint32_t index, State state);
  void Leave(const Block& block, Threads& threads, Arrivals& arrivals);
  void Send(uint32_t block, const State& from, Expr path, Arrivals& arrivals);

  SymbolicDevice& device_;
  Algebra& algebra_;
  Frame& frame_;
  const Scope scope_;
};

// Runs all iterations, from the loop's header. Gives the threads at each way out.
Arrivals RunLoop(SymbolicDevice& device, Frame& frame, const Scope& scope, uint32_t header,
                 State state);

}  // namespace racecheck::footprint
