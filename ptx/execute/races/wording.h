// What a report says is missing between two threads.
#pragma once

#include <string>

#include "ptx/execute/outcome.h"
#include "ptx/execute/races/clash.h"

namespace racecheck::execute {

// Fills in the hazard's detail and its advice.
void Describe(Lack lack, Hazard& hazard);

// A clause for a phase whose flags may fall short, or else nothing.
std::string DescribePhase(bool lacks_acquire, bool lacks_release);

}  // namespace racecheck::execute
