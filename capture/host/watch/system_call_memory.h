// The memory that a system call uses: it is opened for the call, and logged as the host's access.
#pragma once

#include <ucontext.h>

#include <string_view>

#include "capture/host/watch/system_calls.h"

namespace racecheck::probe {

// Makes a call that the thread of `context` asked for.
long MakeWithPagesOpen(const SystemCall& call, const ucontext_t& context);

// In watch.cc. Ends the watch for good, and says so in the report.
void StopWatching(std::string_view because_of);

}  // namespace racecheck::probe
