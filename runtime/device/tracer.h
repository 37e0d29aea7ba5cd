// Turns launches into ops. A launch first becomes a list of tasks, each of which names those that
// it follows. The list is then recorded on a queue, or becomes part of a graph. Workgroups stand on
// no queue: only their launch, flags and barriers order them, never the thread that ran them.
//
// A flag's round is how often it has been cleared, and a barrier's is how often its rank has
// arrived. Both are counted from what launches declare, just as the flags in memory will go.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "capture/recorder/recorder.h"
#include "kernels/launch.h"
#include "runtime/device/execution.h"
#include "runtime/device/journal.h"
#include "runtime/device/machine.h"
#include "runtime/device/row_names.h"

namespace racecheck::runtime {

inline capture::BufferId TracedId(const kernels::Matrix& matrix) {
  return static_cast<capture::BufferId>(matrix.buffer);
}

// Who asked for a launch.
struct Origin {
  const char* name = nullptr;  // With none, the kernel names itself.
  Where where;
  std::optional<uint32_t> layer;
  std::shared_ptr<const RowNames> rows;  // Set if it is to have digests.
};

// An op to be. It points into its launch.
struct Task {
  struct Sync {
    std::string key;
    uint32_t count = 0;  // Of the signals that it awaits; 0 if it is a signal.
    uint32_t waiters = 0;

    bool operator==(const Sync&) const = default;
  };

  Origin origin;
  const char* part = nullptr;  // The name of the phase, step or barrier.
  std::string_view config;
  std::span<const kernels::Access> accesses;
  std::optional<Sync> sync;
  uint64_t round = 0;
  const kernels::CollectiveCall* call = nullptr;
  Predecessors after;
  bool in_workgroup = false;
  std::optional<Portion> portion;  // None if it only orders others.
};

struct TaskList {
  std::vector<Task> tasks;
  std::deque<std::vector<kernels::Step>> steps;  // Each workgroup's, which tasks point into.
};

// A graph as the trace last defined it.
struct TracedGraph {
  std::string name;
  GraphNodes nodes;  // Null until it has been defined.
  TaskList list;
  capture::GraphId id{};
  std::vector<capture::OpId> ops;  // One for each task.
};

class Tracer {
 public:
  using Arrivals = std::map<std::pair<std::string, int>, uint64_t>;  // By key and rank.

  struct Submission {
    capture::QueueId queue;
    int device = 0;
    std::optional<uint64_t> step;
  };

  Tracer(Journal& journal, TraceLevel level)
      : journal_(journal), recorder_(journal.recorder()), level_(level) {}

  // These two return null unless there are digests or a schedule. With digests alone, the caller
  // has a stream run the result in place of the launches.
  std::shared_ptr<Execution> RecordLaunch(const kernels::Launch& launch, const Origin& origin,
                                          const Submission& submission);
  // Records one launch, with a patch for each op whose accesses have changed. If more than that has
  // changed, it defines the graph again first.
  std::shared_ptr<Execution> RecordGraph(TracedGraph& graph, GraphNodes nodes,
                                         std::span<const Origin> origins,
                                         const Submission& submission, Where where);

 private:
  // These two return the tasks that end what they added.
  Predecessors Expand(const kernels::Launch& launch, uint32_t node, const Origin& origin,
                      Predecessors after, TaskList& list);
  Predecessors ExpandWorkgroups(const kernels::Launch& launch, uint32_t node, const Task& model,
                                TaskList& list);
  void Define(TracedGraph& graph);
  // In a trace a collective call orders its ranks, which would hide a kernel's missing barrier. So
  // calls stand apart from the work, where they are still compared but order none of it.
  capture::QueueId CallQueue(int device);

  bool executes() const { return journal_.digests() || journal_.scheduled(); }

  Journal& journal_;
  capture::Recorder& recorder_;
  TraceLevel level_;
  Arrivals arrivals_;
  std::map<std::string, uint64_t> clears_;
  std::map<int, capture::QueueId> call_queues_;
};

}  // namespace racecheck::runtime
