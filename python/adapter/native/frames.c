#define Py_BUILD_CORE_MODULE
#include "python/adapter/native/frames.h"

#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#elif PY_VERSION_HEX >= 0x030B0000
#include <internal/pycore_frame.h>
#else
#include <frameobject.h>
#endif

struct RacecheckFrame* RacecheckInnermostFrame(void) {
  // Once Python is ending, a daemon thread's state may have been freed.
  PyThreadState* thread = Py_IsInitialized() ? PyGILState_GetThisThreadState() : NULL;
  if (thread == NULL) return NULL;
#if PY_VERSION_HEX >= 0x030D0000
  return (struct RacecheckFrame*)thread->current_frame;
#elif PY_VERSION_HEX >= 0x030B0000
  return (struct RacecheckFrame*)thread->cframe->current_frame;
#else
  return (struct RacecheckFrame*)thread->frame;
#endif
}

#if PY_VERSION_HEX >= 0x030B0000

struct RacecheckFrame* RacecheckCallerOf(struct RacecheckFrame* frame) {
  return (struct RacecheckFrame*)((_PyInterpreterFrame*)frame)->previous;
}

PyCodeObject* RacecheckCodeOf(struct RacecheckFrame* frame) {
  _PyInterpreterFrame* own = (_PyInterpreterFrame*)frame;
  if (_PyFrame_IsIncomplete(own)) return NULL;
#if PY_VERSION_HEX >= 0x030D0000
  return _PyFrame_GetCode(own);
#else
  return own->f_code;
#endif
}

int RacecheckLineOf(struct RacecheckFrame* frame) {
  const int instruction = _PyInterpreterFrame_LASTI((_PyInterpreterFrame*)frame);
  return PyCode_Addr2Line(RacecheckCodeOf(frame), instruction * (int)sizeof(_Py_CODEUNIT));
}

#else

struct RacecheckFrame* RacecheckCallerOf(struct RacecheckFrame* frame) {
  return (struct RacecheckFrame*)((PyFrameObject*)frame)->f_back;
}

PyCodeObject* RacecheckCodeOf(struct RacecheckFrame* frame) {
  return ((PyFrameObject*)frame)->f_code;
}

int RacecheckLineOf(struct RacecheckFrame* frame) {
  return PyFrame_GetLineNumber((PyFrameObject*)frame);
}

#endif
