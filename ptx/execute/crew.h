// The threads that share a launch's blocks. They are started when first needed, and never end.
#pragma once

#include <cstdint>
#include <functional>

namespace racecheck::execute {

// Calls work(0) on this thread, and work(1) to work(count - 1) on others, as many as start before
// the first call returns. So each call must take its jobs from a common list. It must not throw.
void ShareWork(uint32_t count, const std::function<void(uint32_t)>& work);

}  // namespace racecheck::execute
