// Seeded random CUDA kernels, made of the guards, loops and index arithmetic that real ones use.
#pragma once

#include <cstdint>
#include <string>

#include "tests/footprint/device.h"

namespace racecheck::footprint {

// What the kernels need, once, before them.
std::string RandomKernelPrelude();

std::string RandomKernel(uint64_t seed);

// One of many launches of that kernel.
Call RandomCall(uint64_t seed, uint64_t launch);

}  // namespace racecheck::footprint
