// The recorder, racecheck::capture::Recorder, with which a runtime writes its own trace, and the
// Gate with which it replays a race. It is a library of its own, without the checker, and it can go
// into a shared library.
//
// Needs C++20. racecheck/c/recorder.h is the same recorder for C and for older C++.
#pragma once

#if __cplusplus < 202002L
#error "racecheck/recorder.h needs C++20; older C++ can use racecheck/c/recorder.h"
#endif

#include "capture/recorder/gate.h"      // IWYU pragma: export
#include "capture/recorder/recorder.h"  // IWYU pragma: export
