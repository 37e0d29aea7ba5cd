// Where the stacks of the live threads lie.
#pragma once

#include "capture/host/address_range.h"

namespace racecheck::probe {

// A new thread calls it. When the thread ends, its stack counts as freed.
void AddOwnStack();

// Of the stacks for signals, it knows only the calling thread's.
bool IsOnAStack(AddressRange bytes);

}  // namespace racecheck::probe
