// Carries out cuStreamWriteValue and cuStreamWaitValue.
#pragma once

#include <memory>

#include "capture/log/records.h"
#include "virtual/device/computing.h"

namespace racecheck::virtual_gpu {

Executor::Step StepToWrite(const log::StreamValue& write,
                           const std::shared_ptr<Enqueued>& enqueued);
// With `enqueued`, it logs which writes have ended the wait, unless a stream's value has.
Executor::Step StepToWait(const log::StreamValue& wait, const std::shared_ptr<Enqueued>& enqueued);

}  // namespace racecheck::virtual_gpu
