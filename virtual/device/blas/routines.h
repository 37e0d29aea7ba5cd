// Computes BLAS routines. See computing.h.
#pragma once

#include "virtual/device/computing.h"

namespace racecheck::virtual_gpu {

Executor::Step StepOf(const api::LibraryWork& routine, const Receipt& receipt);

}  // namespace racecheck::virtual_gpu
