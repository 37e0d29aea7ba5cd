// Walks the calling thread's Python frames without the GIL, and so also in a signal handler.
//
// Only a thread itself changes its frames. Their layout is CPython's own, and its headers are C.
#pragma once

#include <Python.h>

#ifdef __cplusplus
extern "C" {
#endif

struct RacecheckFrame;

// Both are null if there is none.
struct RacecheckFrame* RacecheckInnermostFrame(void);
struct RacecheckFrame* RacecheckCallerOf(struct RacecheckFrame* frame);
// Null unless the frame is running Python code.
PyCodeObject* RacecheckCodeOf(struct RacecheckFrame* frame);
int RacecheckLineOf(struct RacecheckFrame* frame);

#ifdef __cplusplus
}
#endif
