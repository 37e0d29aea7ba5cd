// Gets the probes into a program, through its environment. See capture/log/environment.h.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "cli/launch/program.h"

namespace racecheck::cli {

struct ProbeOptions {
  std::optional<uint32_t> virtual_devices;  // None on hardware.
  std::string execute = "auto";
  uint32_t seed = 0;
  bool watch_host = false;
  bool copy_images = false;
  std::string log_directory;
  std::string scratch_directory;
  Variables variables;  // The caller's own. Lists of paths get the probes' put before them.
};

absl::StatusOr<Variables> ProbeVariables(const ProbeOptions& options);

// Whether the file has NVIDIA's runtime linked in, where no stand-in can replace it.
bool HasStaticCudart(const std::string& path);

}  // namespace racecheck::cli
