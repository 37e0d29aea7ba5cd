// How the host waits for a virtual device, and how long a stream waits for a value.
//
// A wait for a value blocks its stream. But the value may never come, and the
// program must still end for its trace to be checked. So a wait is given up in two cases:
// - At once, if the program's only thread waits for it, nothing else runs, and no memory is shared.
// - After two seconds, if the host has been asking for that long, or a skipped kernel or another
//   process might have been the one to write. Each wait that ends so halves that time.
//
// A kernel or a collective that waits is given up in the first case too, and otherwise as
// computing.h says.
//
// Nothing here needs the stand-in's lock.
#pragma once

#include <chrono>

#include "virtual/device/devices.h"

namespace racecheck::virtual_gpu {

Executor& TheExecutor();

// Starts the thread's held work, and blocks until `frontier` is finished.
void Wait(Thread& thread, Frontier& frontier);
// Ends a call that has been logged: starts its work, and waits for what it must.
void FinishCall(Thread& thread);

void NoteSkippedKernel();
void NoteSharedMemory();
bool SharesMemory();
// The host has asked for work that is not finished. What that frees is run by the caller.
void Urge(const Frontier& frontier);
// Whether a wait for a value should end though the host has not asked.
bool GivesUp(std::chrono::steady_clock::time_point waiting_since);

}  // namespace racecheck::virtual_gpu
