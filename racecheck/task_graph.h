// A task graph that is built in code: tensors, tasks that touch tiles of them, and successors.
//
//   racecheck::TaskGraph graph;
//   const auto x = graph.AddTensor("x", {32, 32}, racecheck::ElementType::kF32);
//   const auto fill = graph.AddTask("fill"), sum = graph.AddTask("sum");
//   graph.Write(fill, x, {{0, 0}, {32, 32}});
//   graph.Read(sum, x, {{16, 0}, {16, 32}});
//   graph.AddSuccessors(fill, {sum});
//   const racecheck::Report report = racecheck::Check(graph);
//
// No call fails. A mistake, such as a tile outside its tensor, is kept, and every later
// check has the verdict kInvalid and names it. Const methods may run in several threads at once.
//
// Needs C++17.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string_view>
#include <vector>

#include "racecheck/check.h"

namespace racecheck {

// An id holds in the graph that gave it out, and in copies of that. A default one names nothing,
// and one of another graph is caught only if this graph has no such number.
enum class TensorId : uint32_t {};
enum class TaskId : uint32_t {};
enum class TileId : uint32_t {};
enum class DeviceTaskId : uint32_t {};
enum class RootTaskId : uint32_t {};

// The values are those of DataType in trace.proto.
enum class ElementType : uint8_t {
  kF16 = 1,
  kBf16,
  kF32,
  kF64,
  kI8,
  kU8,
  kI32,
  kU32,
  kI64,
  kU64,
  kF8E4M3,
  kF8E5M2,
};

// The elements  offset[d] <= i[d] < offset[d] + shape[d],  outermost dimension first. While a tile
// leaves its tensor, in any dimension, the graph is invalid.
struct Tile {
  std::vector<int64_t> offset;
  std::vector<int64_t> shape;
};

// Not a bool, so that a mistake is neither a yes nor a no.
enum class Reach : uint8_t { kInvalid, kYes, kNo };

// The source line that a report cites. A wrapper passes on its own caller's.
struct Location {
  static Location Here(const char* file = __builtin_FILE(), uint32_t line = __builtin_LINE()) {
    return {file, line};
  }

  std::string_view file;
  uint32_t line = 0;
};

class TaskGraph {
 public:
  TaskGraph();
  // A move copies, so that no graph is ever hollow.
  TaskGraph(const TaskGraph& other);
  TaskGraph& operator=(const TaskGraph& other);
  ~TaskGraph();

  // Dense and row-major. It shares no byte with another.
  TensorId AddTensor(std::string_view name, std::vector<int64_t> shape, ElementType type);

  // Tasks with one name and one source line are one site, and their races make one finding.
  TaskId AddTask(std::string_view name, Location where = Location::Here());

  // Grouping is optional. Device tasks run one after another: each leaf task of one precedes each
  // leaf task of those added later. A root task orders nothing, and names its leaves in reports.
  DeviceTaskId AddDeviceTask(std::string_view name);
  RootTaskId AddRootTask(DeviceTaskId device_task, std::string_view name);
  TaskId AddLeafTask(RootTaskId root_task, std::string_view name,
                     Location where = Location::Here());

  // Each of `successors` starts after `task` has finished. A cycle is reported as a deadlock.
  void AddSuccessors(TaskId task, const std::vector<TaskId>& successors);

  TileId Read(TaskId task, TensorId tensor, Tile tile);
  TileId Write(TaskId task, TensorId tensor, Tile tile);
  // Unordered adds to one element are a finding for floats, whose sum depends on the order.
  TileId AtomicAdd(TaskId task, TensorId tensor, Tile tile);
  void SetTile(TileId id, Tile tile);

  // Whether successors and the order of device tasks lead from one task to the other. A task
  // reaches itself only on a cycle. The first question after a change to tasks or successors costs
  // a walk of the graph. Later ones search only between their two tasks, and a run of them with one
  // `from` shares a single search.
  [[nodiscard]] Reach Reaches(TaskId from, TaskId to) const;

  // The graph as it is now.
  Trace ToTrace() const;
  // The task that a finding of this graph means, or a default id for the end of a device task.
  [[nodiscard]] TaskId TaskOf(const Finding::Op& op) const;

 private:
  class Impl;

  std::unique_ptr<Impl> impl_;
};

inline Report Check(const TaskGraph& graph, const Options& options = {}) {
  return Check(graph.ToTrace(), options);
}

// A line at most, for a test's failure message.
std::ostream& operator<<(std::ostream& out, Reach reach);
std::ostream& operator<<(std::ostream& out, const TaskGraph& graph);

}  // namespace racecheck
