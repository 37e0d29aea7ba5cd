// Orders that CUDA promises of blocking copies and memsets, beyond those of their own stream. Work
// that runs as it is enqueued keeps them by itself, so they are enforced only while a pacer holds
// some back. The rules are those of docs/capture.md. All of it needs the stand-in's lock.
#pragma once

#include "virtual/device/streams.h"

namespace racecheck::virtual_gpu {

// Whether it is a copy or a memset whose entry point has no "Async" in its name.
bool IsBlockingTransfer(const api::Work& work);

// Around adding `work` to `stream`.
void KeepPromisesBefore(const api::Work& work, Stream& stream);
void KeepPromisesAfter(const api::Work& work, Stream& stream);

}  // namespace racecheck::virtual_gpu
