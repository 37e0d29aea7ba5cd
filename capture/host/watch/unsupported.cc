// The watch, for processors other than x86-64: it watches nothing, which the lowering reports.
#include "capture/host/log_file.h"
#include "capture/host/process.h"
#include "capture/host/watch/watch.h"

namespace racecheck::probe {

void WatchHost(const void*, std::size_t, Pages) {}
void UnwatchHost(const void*) {}
bool HasWatchedBytes(const void*, std::size_t) { return false; }
OpenHostMemory::OpenHostMemory(const void*, std::size_t, Users) {}
OpenHostMemory::~OpenHostMemory() { end_ = begin_; }
void ProtectOpenPages() {}
void ResetWatch() {}
void ShowToWatch(const log::Record&, Tail) {}
void StartThreadUnderWatch() {}
void EndThreadUnderWatch() {}
void FollowSystemCalls() {}
void EndHiddenAccess() {}
void NotePause() {}

}  // namespace racecheck::probe
