// How often a loop runs, in closed form.
//
// Each comparison that must hold for the loop to go on is solved as if nothing in it wrapped
// around. That is right as long as nothing does before the loop ends, which is checked in turn.
#pragma once

#include <vector>

#include "ptx/infer/algebra/expr.h"

namespace racecheck::footprint {

// No loop is taken to run longer: a thread would need minutes for it.
inline constexpr Int kLastIteration = Pow2(36);

// Iterations count from 0.
struct Trips {
  Expr valid = nullptr;      // Where the rest can be relied on.
  std::vector<Expr> limits;  // The loop runs no iteration beyond any of these.
  Expr last = nullptr;       // The least of them.
  bool may_end_early = false;
};

// `goes_on` tells whether iteration `counter` is followed by another. Leaves newer than `counter`
// differ from one iteration to the next. `given` holds when the loop starts.
Trips CountTrips(Algebra& algebra, Expr goes_on, Expr counter, Expr given);

}  // namespace racecheck::footprint
