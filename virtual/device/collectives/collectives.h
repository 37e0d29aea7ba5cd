// Computes collectives. See computing.h.
#pragma once

#include "virtual/device/computing.h"

namespace racecheck::virtual_gpu {

Executor::Step StepOf(const log::Collective& call, const Receipt& receipt);

}  // namespace racecheck::virtual_gpu
