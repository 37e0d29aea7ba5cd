// The work that one evaluation may take, in the algebra's steps.
#pragma once

#include <cstdint>

#include "ptx/infer/algebra/solver.h"

namespace racecheck::footprint {

class Budget {
 public:
  Budget(Algebra& algebra, Solver& solver, uint64_t steps)
      : algebra_(algebra), solver_(solver), deadline_(algebra.work() + steps) {
    algebra_.Allow(steps);
  }

  // Once it is, results are meaningless.
  bool spent() const { return overran_ || algebra_.exhausted(); }

  // False only if the condition never holds. The solver sets a limit of its own, which is undone.
  bool MayHold(Expr condition) {
    constexpr uint64_t kStepsToRefute = 60'000;
    if (condition->is_constant() || spent()) return condition != algebra_.False();
    const bool may_hold = solver_.MayHold(condition, kStepsToRefute);
    overran_ = algebra_.work() > deadline_;
    algebra_.Allow(overran_ ? 0 : deadline_ - algebra_.work());
    return may_hold;
  }

 private:
  Algebra& algebra_;
  Solver& solver_;
  const uint64_t deadline_;
  bool overran_ = false;
};

}  // namespace racecheck::footprint
