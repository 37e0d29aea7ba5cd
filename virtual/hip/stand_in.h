// The stand-ins for libamdhip64. HIP's decoder sits above them, just as it does over a real
// runtime, and they carry out the work that it describes.
#pragma once

#include "capture/api/hip/hip.h"
#include "virtual/device/graphs.h"
#include "virtual/device/memory.h"
#include "virtual/stand_in/stand_in.h"

namespace racecheck::virtual_gpu {

namespace hip = api::hip;

inline constexpr int kMostThreads = 1024;
inline constexpr int kSharedBytes = 65536;

// A function for each file, which defines its models.
void DefineDevices();
void DefineGraphs();
void DefineMemory();
void DefineStreams();

}  // namespace racecheck::virtual_gpu
