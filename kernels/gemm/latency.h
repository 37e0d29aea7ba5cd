// The latency model. An iteration takes the longer of its arithmetic and its loads, and its loads
// take as long as the busiest level of memory: L2 serves every load, and each further level only
// the distinct rows that the tiles in flight ask of it. An estimate costs O(1).
#pragma once

#include "kernels/gemm/config.h"
#include "kernels/gemm/rules.h"

namespace racecheck::kernels::gemm {

// What one workgroup's steps cost, in cycles, while its neighbours do the same.
struct StepCycles {
  double first_load = 0;  // Once for each tile, before the loop can overlap loads with arithmetic.
  double iteration = 0;
  double store = 0;      // Of one tile, whole or partial.
  double fixup = 0;      // To take and add one other workgroup's partial.
  double launch = 0;     // Once in all.
  double reduction = 0;  // Once in all: the second pass of split-K.
};

// The config must be valid for the problem, in all of these.
StepCycles EstimateSteps(const Target& target, const Problem& problem, const Config& config);
double EstimateCycles(const Target& target, const Problem& problem, const Config& config);

double Gigaflops(const Hardware& hardware, const Problem& problem, double cycles);

}  // namespace racecheck::kernels::gemm
