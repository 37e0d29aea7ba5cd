// Runs for measuring `racecheck diff`.
#pragma once

#include <cstdint>
#include <string>

namespace racecheck::bench {

// Every op after the one numbered `parting` has other values than in a run that parts later. False
// if the file cannot be written.
bool WriteLongRun(const std::string& path, uint64_t ops, uint64_t parting);

}  // namespace racecheck::bench
