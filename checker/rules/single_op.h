// Findings that one op shows by itself: out-of-bounds, atomic-order among its own addends,
// unrecorded-event and ambiguous-signal.
#pragma once

#include "checker/job/finding.h"

namespace racecheck::checker {

void CheckSingleOp(const Task& task, Time time, Findings& findings);

}  // namespace racecheck::checker
