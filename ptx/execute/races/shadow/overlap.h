// Finds the races between the clusters that two host threads have run. Those never meet.
#pragma once

#include "geometry/range_map.h"
#include "ptx/execute/races/clash.h"
#include "ptx/execute/races/shadow/ledger.h"

namespace racecheck::execute {

// `bytes` are whole pages.
void CompareLedgers(Ledger& ours, Ledger& theirs, geometry::Range bytes, Clashes& clashes);

}  // namespace racecheck::execute
