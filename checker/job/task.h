// An op as the rules see it: one run of it, with job-wide names and absolute regions.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checker/job/catalog.h"
#include "checker/job/memory_access.h"
#include "checker/order/shared.h"
#include "trace/op.h"

namespace racecheck::checker {

// Where an op stands in its file.
struct OpId {
  uint32_t process = 0;  // The place in the job, from 0 in order of process number.
  uint64_t position = 0;
  // For an op of a graph, from 1 among all the ops that this top-level launch runs; otherwise 0.
  uint32_t inner = 0;

  friend auto operator<=>(const OpId&, const OpId&) = default;
};

// A graph that is being run, and the launch that runs it.
struct GraphRun : Counted {
  uint64_t graph_id = 0;
  std::string name;
  SiteId launch_site{};
  Shared<GraphRun> parent;          // Null for a top-level launch.
  uint32_t position_in_parent = 0;  // Of the launch.
};

struct OpInfo {
  // Whether it runs after the op before it on its queue, and before the next.
  bool is_in_line() const { return queue && !graph && !is_phase; }

  OpId id;
  SiteId site{};
  std::optional<QueueId> queue;  // For an op of a graph, its launch's.
  std::optional<uint32_t> device;
  std::optional<uint32_t> layer;
  std::optional<uint64_t> step;
  Shared<GraphRun> graph;  // Null outside a graph.
  uint32_t position_in_graph = 0;
  bool is_phase = false;  // Of a kernel. Its queue is only that of its launch.
};

// What a producer saw go wrong among the threads of one kernel.
struct Hazard {
  struct Thread {
    OpInfo op;
    std::optional<trace::Mode> mode;  // None if it waits for ever.
    std::string name;
  };

  std::vector<Thread> threads;
  std::optional<BufferInfo> buffer;
  geometry::Region bytes;
  std::vector<std::string> details;
  std::string advice;
};

struct LayerUse {
  uint32_t layer = 0;
  SiteId site{};

  friend auto operator<=>(const LayerUse&, const LayerUse&) = default;
};

struct Task {
  // A wait that turned out to order nothing.
  enum class Defect : uint8_t { kNone, kUnrecordedEvent, kAmbiguousSignal };

  OpInfo op;
  MemoryAccesses accesses;
  trace::Action action = trace::Action::kNone;
  bool opaque = false;
  bool observed = false;  // Its wait, join or await.
  // The host thread that issued or ran it. Set only for an observer that wants every edge.
  std::optional<QueueId> thread;
  Defect defect = Defect::kNone;
  // Set on a wait for an unrecorded event, and on the later record that it missed.
  trace::EventIndex missed_event = trace::kNoEvent;
  Shared<Buffer> buffer;  // The one it allocates or frees.
  std::string channel;    // The key it awaits, or the communicator of its first call.

  uint64_t part_of = 0;  // Both as trace.proto has them.
  std::string part;

  // A folded launch stands for all its graph's ops, and `accesses` are theirs.
  bool folded = false;
  std::vector<LayerUse> folded_layers;  // Sorted.
};

}  // namespace racecheck::checker
