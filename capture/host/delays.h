// Makes a virtual device take time where a GPU would.
//
// Its work is over at once. Whether one thread's wait returned before another's call began, or a
// host function before the next call, would then be a matter of luck, and with it whether a race is
// certain or only possible. So the first few such waits and functions of a process are slow. A race
// that shows only in later ones is one or the other, as the timing has it.
#pragma once

#include "capture/log/reader.h"

namespace racecheck::probe {

void DelayHostFunction();

// True if `call` is a wait that should be slow. The caller then logs it as only entered, and logs
// it again after DelayWait, when the call holds none of the device's locks.
bool ShouldDelayWait(const log::Record& call);
void DelayWait();

// Before the host reads watched memory, without the lock. The watch tells a spin from an early read
// only if a value does not arrive between the two halves of a step, so what a seed holds runs
// first.
void AwaitHeldWork();

}  // namespace racecheck::probe
