// Findings that one op shows by itself: out-of-bounds, atomic-order among its own addends,
// unrecorded-event and ambiguous-signal.
#pragma once

#include "checker/job/finding.h"

namespace racecheck::checker {

// The task has a defect.
void CheckWait(const Task& task, Time time, Findings& findings);
void CheckFootprints(const Task& task, Time time, Findings& findings);

}  // namespace racecheck::checker
