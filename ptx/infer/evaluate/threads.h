// Which threads and iterations are at one point of the code, and what they carry.
#pragma once

#include <vector>

#include "ptx/infer/algebra/expr.h"
#include "ptx/infer/evaluate/private_memory.h"

namespace racecheck::footprint {

// The loops that are being run with a counter.
struct Scope {
  Expr condition = nullptr;
  Expr counter = nullptr;  // Of the innermost.
  double points = 0;       // The threads times the iterations that the variables range over.
  bool is_trial = false;   // It is run only to see how its registers move.
};

// What threads carry into a block.
struct State {
  Expr path = nullptr;          // Which threads, of those in the scope.
  Expr waited = nullptr;        // Which have passed the dependency wait.
  std::vector<Expr> registers;  // Those of Block::live. Null if never assigned.
  Cells cells;
};

// Those that run one instruction. Their registers are in the frame.
struct Threads {
  const Scope& scope;
  State& state;
  Expr guard = nullptr;

  Expr Active(Algebra& algebra) const {
    return algebra.And(scope.condition, algebra.And(state.path, guard));
  }
};

}  // namespace racecheck::footprint
