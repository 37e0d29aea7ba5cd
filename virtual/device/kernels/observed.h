// Puts what the interpreter has seen of a launch into the log's terms.
#pragma once

#include "ptx/execute/outcome.h"
#include "ptx/execute/program.h"
#include "virtual/device/computing.h"

namespace racecheck::virtual_gpu {

void LogOutcome(const execute::Program& program, const execute::Outcome& outcome,
                std::uint64_t first_serial, const Values* values, const Receipt& receipt);

log::FlagWait LoggedWait(const execute::Wait& wait);

}  // namespace racecheck::virtual_gpu
