// Turns a profiler away before it reaches the real CUPTI, which crashes without NVIDIA's driver.
// A profiler that cannot start says so, and goes on with the host's events alone.
#include <cupti_result.h>

#define RACECHECK_REFUSE(name) \
  CUptiResult name() { return CUPTI_ERROR_NOT_SUPPORTED; }

#pragma GCC visibility push(default)
extern "C" {

CUptiResult cuptiGetResultString(CUptiResult /*result*/, const char** str) {
  if (str == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  *str = "a virtual device cannot be profiled";
  return CUPTI_SUCCESS;
}

RACECHECK_REFUSE(cuptiActivityDisable)
RACECHECK_REFUSE(cuptiActivityEnable)
RACECHECK_REFUSE(cuptiActivityEnableCudaEventDeviceTimestamps)
RACECHECK_REFUSE(cuptiActivityEnableDriverApi)
RACECHECK_REFUSE(cuptiActivityEnableRuntimeApi)
RACECHECK_REFUSE(cuptiActivityFlushAll)
RACECHECK_REFUSE(cuptiActivityGetNextRecord)
RACECHECK_REFUSE(cuptiActivityGetNumDroppedRecords)
RACECHECK_REFUSE(cuptiActivityPopExternalCorrelationId)
RACECHECK_REFUSE(cuptiActivityPushExternalCorrelationId)
RACECHECK_REFUSE(cuptiActivityRegisterCallbacks)
RACECHECK_REFUSE(cuptiActivityRegisterTimestampCallback)
RACECHECK_REFUSE(cuptiActivitySetAttribute)
RACECHECK_REFUSE(cuptiEnableCallback)
RACECHECK_REFUSE(cuptiEnableDomain)
RACECHECK_REFUSE(cuptiFinalize)
RACECHECK_REFUSE(cuptiGetCallbackName)
RACECHECK_REFUSE(cuptiGetVersion)
RACECHECK_REFUSE(cuptiSubscribe)
RACECHECK_REFUSE(cuptiSubscribe_v2)
RACECHECK_REFUSE(cuptiUnsubscribe)

}  // extern "C"
#pragma GCC visibility pop
