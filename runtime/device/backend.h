// What a kind of hardware must provide: memory, in-order asynchronous streams, and events. A back
// end knows nothing of tracing; Machine records each call before it passes it on. One host thread
// makes all the calls, and every device can address the memory of its peers and of the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/launch.h"

namespace racecheck::runtime {

// Indices of earlier entries in the same list.
using Predecessors = absl::InlinedVector<uint32_t, 2>;

struct GraphNode {
  kernels::Launch launch;
  Predecessors after;
};

using GraphNodes = std::shared_ptr<const std::vector<GraphNode>>;

class BackendEvent {
 public:
  virtual ~BackendEvent() = default;
};

// Only Synchronize blocks. Destroy a stream only when it is idle.
class BackendStream {
 public:
  virtual ~BackendStream() = default;

  virtual void Launch(kernels::Launch launch) = 0;
  // As one piece of work, within which only `after` orders the nodes.
  virtual void LaunchGraph(GraphNodes nodes) = 0;
  // Points the event at all the work queued here so far.
  virtual void Record(BackendEvent& event) = 0;
  // Holds later work for what the event points at now; for nothing if it was never recorded.
  virtual void Wait(const BackendEvent& event) = 0;
  // Returns when the stream is idle, with the first failure of its work. A hang is a failure.
  virtual absl::Status Synchronize() = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string DeviceName(int device) const = 0;
  // Whether the devices and the host can hold this many bytes each, all at once.
  virtual absl::Status Admit(std::span<const int64_t> bytes_by_device,
                             int64_t host_bytes) const = 0;
  // With no device, host memory that streams may copy from and to. The contents are undefined.
  virtual absl::StatusOr<std::byte*> Allocate(std::optional<int> device, int64_t size_bytes) = 0;
  virtual void Free(std::optional<int> device, std::byte* memory) = 0;
  virtual absl::StatusOr<std::unique_ptr<BackendStream>> NewStream(int device) = 0;
  virtual std::unique_ptr<BackendEvent> NewEvent(int device) = 0;
};

}  // namespace racecheck::runtime
