// How much memory this process may use. In a container that is less than the machine has, and the
// kernel enforces it by killing the process, so no allocation ever fails.
#pragma once

#include <cstdint>
#include <string>

namespace racecheck::runtime {

// The least of the machine's memory and the limits of this process's control group and of those
// above it, in cgroup v1 or v2. /proc and /sys are looked for under `root`.
int64_t MemoryLimit(const std::string& root = "");

}  // namespace racecheck::runtime
