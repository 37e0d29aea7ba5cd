// A few ranks that each launch one graph again and again, as a model's do to decode. The graphs
// have patches, tags, layers, barriers and collectives. Most jobs are right but for one mistake,
// which may come only after many launches.
#pragma once

#include <cstdint>

#include "tests/oracle/job.h"

namespace racecheck::oracle {

Job Replays(uint64_t seed);

}  // namespace racecheck::oracle
