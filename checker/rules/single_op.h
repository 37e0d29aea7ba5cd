// Findings that one op shows by itself: out-of-bounds, atomic-order among its own addends,
// unrecorded-event, ambiguous-signal, and the races and deadlocks among its own threads.
#pragma once

#include <cstdint>
#include <string>

#include "checker/rules/finding.h"

namespace racecheck::checker {

// What a floating-point ADD with this `Atomic.addends` does.
std::string DescribeAddends(uint32_t addends);

// The task has a defect.
void CheckWait(const Task& task, Time time, Findings& findings);
void CheckAccesses(const Task& task, Time time, Findings& findings);
void AddHazard(const Hazard& hazard, Findings& findings);

}  // namespace racecheck::checker
