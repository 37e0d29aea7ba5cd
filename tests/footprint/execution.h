// Holds ptx/execute against the reference and against the analysis, on one launch.
#pragma once

#include <cstdint>
#include <string>

#include "ptx/execute/code.h"
#include "ptx/infer/footprint.h"

namespace racecheck::footprint {

// Each fault is empty if there is none.
struct Comparison {
  bool is_defined = false;  // Otherwise the launch strays, divides by zero or does not end.
  std::string not_finished;
  std::string against_analysis;  // The touched bytes lie in its footprint, and fill what is exact.
  std::string against_bytes;     // They are those that the reference touches.
  std::string against_values;    // They hold what the reference leaves, where no race decides that.
  uint64_t compared_values = 0;
};

// What `memory` cannot read is filled with small numbers. Its addresses are mapped into this
// process.
Comparison CompareExecution(const execute::Code& code, const Launch& launch, const Memory& memory,
                            const Footprint& inferred);

}  // namespace racecheck::footprint
