// Small mistakes that a real engine could make. Each is one branch in model code that changes what
// is submitted to the devices. The device layer cannot see this header, so no fault can alter the
// trace without altering the run.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace racecheck::runtime {

enum class Fault : uint8_t {
  kNone,
  kMissingBoundaryWait,
  kSharedWorkspace,
  kSplitKAtomics,
  kMissingExitBarrier,
  kUploadCutsAtHalf,
};

struct FaultInfo {
  Fault fault;
  std::string_view name;
  std::string_view finding;  // The kind that racecheck reports on every run.
  // The least that the mistake needs in order to matter.
  int stages = 1;
  int tensor_parallel = 1;
};

inline constexpr std::array kFaults = {
    FaultInfo{Fault::kMissingBoundaryWait, "missing-boundary-wait", "read-write", 2},
    FaultInfo{Fault::kSharedWorkspace, "shared-workspace", "write-write"},
    FaultInfo{Fault::kSplitKAtomics, "split-k-atomics", "atomic-order"},
    FaultInfo{Fault::kMissingExitBarrier, "missing-exit-barrier", "read-write", 1, 2},
    FaultInfo{Fault::kUploadCutsAtHalf, "upload-cuts-at-half", "layer-plan", 3},
};

}  // namespace racecheck::runtime
