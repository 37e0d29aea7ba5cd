// The parts of NCCL's binary interface that its decoder and its stand-in read. NCCL is no part
// of the CUDA toolkit, so its header may be missing.
#pragma once

#include <cstddef>
#include <cstdint>

namespace racecheck::api::nccl {

inline constexpr int kInProgress = 7;      // Of ncclResult_t.
inline constexpr int kScalarOnDevice = 0;  // Of ncclScalarResidence_t.

struct UniqueId {
  char bytes[128];
};

// ncclCollConfig_t. An older version's is shorter, and `size` says so.
struct CallConfig {
  std::size_t size;
  char tuning[56];
  std::uint64_t launch_completion_event;
};

}  // namespace racecheck::api::nccl
