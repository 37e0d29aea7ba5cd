// The parts that last for a whole evaluation. Each owns its state, and knows only those before it.
#pragma once

#include "ptx/infer/evaluate/budget.h"
#include "ptx/infer/evaluate/private_memory.h"
#include "ptx/infer/evaluate/shared_memory.h"
#include "ptx/infer/evaluate/symbols.h"
#include "ptx/infer/evaluate/touch_log.h"
#include "ptx/infer/library.h"

namespace racecheck::footprint {

struct SymbolicDevice {
  Algebra& algebra;
  Library& library;
  const Launch& launch;
  const Memory& memory;
  const Effort effort;

  Solver solver{algebra, memory};
  Budget budget{algebra, solver, effort.steps};
  Symbols symbols{algebra, launch, memory};
  PrivateMemory private_memory{algebra};
  SharedMemory shared{algebra, solver};
  TouchLog touches{algebra, budget};
};

}  // namespace racecheck::footprint
