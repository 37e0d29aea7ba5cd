// Carries out cuStreamWriteValue and cuStreamWaitValue.
#pragma once

#include <memory>

#include "capture/log/records.h"
#include "virtual/device/computing.h"

namespace racecheck::virtual_gpu {

Executor::Step StepToWrite(const log::StreamValue& write);
// With `enqueued`, it logs which kernels' writes have ended the wait.
Executor::Step StepToWait(const log::StreamValue& wait, const std::shared_ptr<Enqueued>& enqueued);

}  // namespace racecheck::virtual_gpu
