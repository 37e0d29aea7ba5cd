// Proves a launch's declaration by experiment. Each phase, and each step of each workgroup, goes
// through the executor twice, with different random bytes wherever it declares no read. What it
// says that it writes must come out the same, which shows too that all of it was written, and every
// other byte must survive. Flags get no exemption: an undeclared one holds noise like any other
// byte. The cost is the number of steps times the size of the memory.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "kernels/launch.h"

namespace racecheck::kernels {

// What is wrong with the declaration; empty if nothing is. `memory` is every allocation that the
// kernel could reach, holding valid inputs and clear flags, and is left as it was. The proof stands
// in for the other ranks at a barrier, so each phase but the last must end in one.
std::string Disprove(const Launch& launch, const std::vector<std::span<std::byte>>& memory);

}  // namespace racecheck::kernels
