// Recognises a thread that waits for a word to change.
//
// A loop that only waits comes back to its load with the same registers and the same frame, time
// after time. A loop that does work, or counts, does not. The caller holds the lock.
#pragma once

#include <ucontext.h>

#include "capture/host/address_range.h"
#include "capture/host/sites.h"

namespace racecheck::probe {

// Before a read of `word`. True if the thread has been here twice in just this state.
bool IsSpinning(AddressRange word, const ucontext_t& context, const Stack& stack);

// After that read, if it was stepped, and after any other step. Logs it if the word of a spin has
// changed.
void FinishSpinStep();
// In place of that, if its page was opened.
void ForgetSpin();

// This thread has slept or yielded.
void NoteSpinPause();

}  // namespace racecheck::probe
