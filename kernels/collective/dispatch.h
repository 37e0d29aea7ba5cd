// Chooses and launches a collective. The gate says whether the direct kernels (flat and tree) take
// a call; one that they do not take goes round the ring. The gate and the launcher share one
// measure of scratch, so whatever the gate admits, the launcher accepts.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/collective/collective.h"
#include "kernels/elementwise/elementwise.h"

namespace racecheck::kernels {

inline constexpr int64_t kLargestFlatBytes = 256 << 10;

// The state of the library around a call.
struct DirectSettings {
  static constexpr int kUnset = -1;

  bool enabled = true;
  int implicit_launch_order = kUnset;  // Only 1 asks for it.
  int group_depth = 0;
  std::optional<int64_t> limit_bytes;  // By default 8 MiB on gfx942, and 128 MiB elsewhere.
};

// Whether direct access is on offer at all.
bool PassesOuterGate(const DirectSettings& settings, Architecture architecture, int ranks,
                     int64_t bytes);
// Whether the direct kernels take this call.
bool PassesGates(const CollectiveArguments& call, const DirectSettings& settings = {});

int64_t ScratchBytesNeeded(const CollectiveArguments& call);
Geometry GeometryFor(Architecture architecture, int64_t bytes);

// Where a launcher puts its work: the caller's stream.
class LaunchQueue {
 public:
  virtual ~LaunchQueue() = default;
  // False if the device refused it.
  virtual bool Enqueue(const Copy& copy) = 0;
  virtual void Enqueue(const Collective& kernel) = 0;
};

enum class LaunchResult : uint8_t { kOk, kInvalidUsage, kInvalidArgument, kDeviceError };

// On a failure no kernel is launched. With no algorithm given, LaunchDirect goes by size.
[[nodiscard]] LaunchResult LaunchDirect(const CollectiveArguments& call, LaunchQueue& queue,
                                        std::optional<Algorithm> algorithm = {});
// Takes any size, type, operation and number of ranks, given scratch for one element a rank.
[[nodiscard]] LaunchResult LaunchRing(const CollectiveArguments& call, LaunchQueue& queue);
// Whichever of the two the gates choose.
[[nodiscard]] LaunchResult LaunchCollective(const CollectiveArguments& call, LaunchQueue& queue,
                                            const DirectSettings& settings = {});

}  // namespace racecheck::kernels
