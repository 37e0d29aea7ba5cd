// A naive checker of PTX's memory consistency model, as docs/inside-kernels.md amends it.
//
// It builds each relation of the ISA's chapter as a matrix over the events of one execution, and
// shares neither code nor method with ptx/execute/races. A warp is one thread, a barrier may stand
// between a fence and its flag, and `fence.sc` is no more than `fence.acq_rel`. A volatile load
// that is no spin races with a volatile store.
//
// In a few corners a detector may go either way, so the ISA's causality is held between two bounds:
//
//   the least order   A flag's write, its read and both fences must all be morally strong, also at
//                     the ends of a chain. A `red` observes nothing, and an acquiring read acquires
//                     only the value that it reads.
//   the most order    Only the two ends of a chain need be morally strong, and a strong read also
//                     observes the writes to its word before the one that it reads.
#pragma once

#include <set>
#include <utility>

#include "tests/execute/races/litmus.h"

namespace racecheck::litmus {

// Indices of ops, the lower first.
using Pairs = std::set<std::pair<int, int>>;

struct Judgement {
  bool is_explained = true;  // Otherwise a read gave a value that nothing wrote.
  Pairs conflicts;           // Of different warps, and not morally strong.
  Pairs races;               // The conflicts that the least order leaves.
  Pairs sure_races;          // Those that even the most order leaves.
};

Judgement Judge(const Litmus& litmus, const Readings& readings);

}  // namespace racecheck::litmus
