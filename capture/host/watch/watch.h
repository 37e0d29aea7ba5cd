// Sees the host's accesses to pinned and managed memory, by keeping their pages closed.
//
// An access faults, and the watch then does one of two things. Where the exact bytes could matter,
// it logs them, lets that one instruction run, and closes the page again: a step. Elsewhere it logs
// the whole page as perhaps touched, and leaves it open to that thread. Such a record can stand for
// later accesses only while nothing changes what the thread knows or has told, so every other
// record closes the open pages first.
//
//   faults.cc        takes the faults          pages.h         what is watched, open and closed
//   in_flight.h      chooses what to step      keys.h          opens a page to one thread only
//   instruction.h    how wide an access is     signals.h       shares signals with the program
//   accesses.h       writes the records        system_calls.h  keeps system calls working
//   stream_flags.h   delivers a flag late      spins.h         recognises a wait for it
//
// probe.h and log_file.h declare the rest of its interface.
#pragma once

#include "capture/host/probe.h"
#include "capture/log/reader.h"

namespace racecheck::probe {

// Shows the watch a call that is about to be logged. The lock is held.
void ShowToWatch(const log::Record& call, Tail tail);

// Prepares a new thread, or the first.
void StartThreadUnderWatch();
void EndThreadUnderWatch();

// Makes this thread's system calls safe on watched pages. The hooks call it, so that a thread that
// is older than the watch catches up. It costs two loads after the first time.
void FollowSystemCalls();

// Takes back what a thread was given while it was Hidden.
void EndHiddenAccess();

// This thread has slept or yielded.
void NotePause();

}  // namespace racecheck::probe
