// Finds and loads a vendor's plug-in. The program itself links no GPU library, so it starts
// anywhere. A plug-in stays loaded: its vendor's runtime has work to do at exit.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/device/gpu/driver.h"

namespace racecheck::runtime::gpu {

// `vendor` is cuda or hip.
absl::StatusOr<std::unique_ptr<Driver>> LoadDriver(const std::string& vendor);

}  // namespace racecheck::runtime::gpu
