// GPU devices, on any Driver. Device d lives on GPU d mod the number of GPUs, with streams and
// memory of its own even where it shares one.
//
// A kernel that waits keeps its blocks' places on the GPU, so each launch gets no more blocks than
// are sure to be resident if every other device's two computing streams hold as many. Once the
// watchdog has ended a wait, or any call has failed, the devices drop all further work.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "runtime/device/backend.h"
#include "runtime/device/gpu/driver.h"

namespace racecheck::runtime {

struct GpuOptions {
  int devices = 1;
  int ranks = 1;  // How many consecutive devices run collectives together.
};

class GpuBackend : public Backend {
 public:
  // The compute units to plan for: the first GPU's, however many devices share it, so that the
  // split of the layers changes no rounding.
  virtual int unit_budget() const = 0;
};

// `vendor` starts each device's name.
absl::StatusOr<std::unique_ptr<GpuBackend>> NewGpuBackend(std::string vendor,
                                                          std::unique_ptr<gpu::Driver> driver,
                                                          const GpuOptions& options);

}  // namespace racecheck::runtime
