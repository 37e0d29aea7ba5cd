// The generator's jobs spread few accesses over many buffers. This one gives one buffer a long
// history, in which writes cut into each other and reads span many of them.
#pragma once

#include <cstdint>

#include "tests/oracle/job.h"

namespace racecheck::oracle {

// Each access has a site of its own, so that no finding hides behind another.
Job BufferHistory(uint64_t seed);

}  // namespace racecheck::oracle
