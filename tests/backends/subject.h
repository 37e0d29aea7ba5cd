// What the tests of the kernels and of the engine run on: the emulation, or with
// RACECHECK_TEST_BACKEND=cuda or hip, a real GPU.
#pragma once

#include <cstdlib>
#include <memory>

#include "runtime/device/gpu/plug_in.h"
#include "tests/backends/emulated_driver.h"

namespace racecheck::runtime::gpu {

inline const char* RealVendor() { return std::getenv("RACECHECK_TEST_BACKEND"); }

inline std::unique_ptr<Driver> NewSubject(const Emulation& emulation = {}) {
  return RealVendor() != nullptr ? LoadDriver(RealVendor()).value() : NewEmulatedDriver(emulation);
}

}  // namespace racecheck::runtime::gpu
