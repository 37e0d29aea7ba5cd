// What the ops of a graph take from their launch, as `Graph` in trace.proto has it: the launch's
// queue, device and step, and its patches. They do not take its layer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "checker/job/task.h"
#include "checker/schedule/names.h"
#include "trace/op.h"

namespace racecheck::checker {

// What an op takes from the queue or the launch that it stands in.
struct OpContext {
  static OpContext Inside(const OpInfo& launch, const GraphState& graph) {
    return {launch.queue, launch.device, launch.step,
            Shared<GraphRun>(new GraphRun{{},
                                          graph.id,
                                          std::string(graph.name),
                                          launch.site,
                                          launch.graph,
                                          launch.position_in_graph})};
  }

  // Sets all of `info` but its id.
  void Describe(const trace::Op& op, SiteId site, OpInfo& info) const {
    info.site = site;
    info.is_phase = op.part_of != 0 && op.queue == trace::kNoQueue;
    Copy(queue, info.queue);
    Copy(device, info.device);
    Copy(op.layer, info.layer);
    Copy(step ? step : op.step, info.step);
    if (info.graph.get() != graph.get()) info.graph = graph;
    info.position_in_graph = static_cast<uint32_t>(op.position);
  }

  std::optional<QueueId> queue;
  std::optional<uint32_t> device;
  std::optional<uint64_t> step;
  Shared<GraphRun> graph;

 private:
  // Copying a whole optional that was just written in parts stalls the processor.
  template <class T>
  static void Copy(const std::optional<T>& from, std::optional<T>& to) {
    if (from) {
      to = *from;  // NOLINT(bugprone-optional-value-conversion): that is the point.
    } else {
      to.reset();
    }
  }
};

// The ops that one launch runs, in the order of their graph.
class LaunchedOps {
 public:
  struct Item {
    const trace::Op& op;
    std::span<const trace::Access> accesses;
    bool patched = false;
  };

  LaunchedOps(const trace::Op& launch, const GraphState& graph)
      : ops_(graph.ops), patches_(launch.patches) {}

  bool done() const { return next_op_ == ops_.size(); }
  Item Next() {
    const trace::Op& op = ops_[next_op_++];
    const bool patched =
        next_patch_ < patches_.size() && patches_[next_patch_].position == op.position;
    return {op, patched ? patches_[next_patch_++].accesses : op.accesses, patched};
  }

 private:
  std::span<const trace::Op> ops_;
  std::span<const trace::Patch> patches_;
  size_t next_op_ = 0;
  size_t next_patch_ = 0;
};

}  // namespace racecheck::checker
