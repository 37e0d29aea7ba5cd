// Runs a kernel once for all its threads, on expressions instead of numbers.
//
// The arguments are constants, so the branches that they decide fall away. Both sides of any other
// branch are run and their results merged. A loop is run once with a counter as a further variable,
// or unrolled where its registers do not move in equal steps. The outcome is a list of touches: an
// address and the condition under which it is used.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ptx/infer/algebra/expr.h"
#include "ptx/infer/footprint.h"
#include "ptx/infer/library.h"

namespace racecheck::footprint {

struct Touch {
  Mode mode = Mode::kRead;
  Expr address = nullptr;
  Expr condition = nullptr;
  uint32_t bytes = 0;
  Doubt doubt = Doubt::kNone;
  Atomic atomic;
  AtomicScope scope = AtomicScope::kDevice;
  bool before_wait = true;
  Hoisted hoisted = Hoisted::kNothing;
  Expr counter = nullptr;  // Of the innermost loop around it.
  double points = 0;       // The threads times the iterations that the variables range over.
};

struct Evaluation {
  std::vector<Touch> touches;
  uint32_t newest_coordinate = 0;  // The id after which variables are not those of a thread.
  bool waits = false;
  bool triggers_before_wait = false;
  bool read_memory = false;  // So the result holds for this launch only.
  std::string opaque;
};

// Which aligned words of each argument are pointers.
using PointerWords = std::vector<std::vector<bool>>;

struct Effort {
  uint64_t steps = 0;    // Of the algebra.
  bool unrolls = false;  // Without that it is faster, and less exact.
};

// Nothing if it takes more steps than it is given.
std::optional<Evaluation> Evaluate(Algebra& algebra, Library& library, Library::Code kernel,
                                   const Launch& launch, const PointerWords& pointers,
                                   const Memory& memory, Effort effort);

}  // namespace racecheck::footprint
