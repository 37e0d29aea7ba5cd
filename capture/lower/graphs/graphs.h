// A process's graphs, as stream capture and the explicit calls build them.
//
// A node keeps its call's record, so its arguments are those of when it was made, while its memory
// is looked up at each launch (G7). An exec is a copy, which later changes to its graph leave
// alone.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "capture/log/reader.h"
#include "capture/log/records.h"
#include "capture/lower/memory/contents.h"
#include "capture/lower/memory/pageable.h"
#include "capture/lower/output/op.h"
#include "capture/lower/work/work.h"

namespace racecheck::lower {

struct Stream;

struct Graph {
  struct Edge {
    bool operator==(const Edge&) const = default;

    size_t from = 0;  // In `nodes`.
    log::GraphEdge::Kind kind = log::GraphEdge::kFull;
  };
  struct Node {
    // A copy keeps its original's handle until the program asks for its own, if it ever does.
    uint64_t handle = 0;
    bool has_own_handle = true;
    uint64_t identity = 0;  // Only the copies in execs share it.
    Work work;
    std::vector<Edge> edges;
    // A child graph, or the bodies of a conditional, which never overlap each other (G12).
    std::vector<std::shared_ptr<Graph>> children;
    bool enabled = true;
    bool removed = false;
  };

  std::vector<Node> nodes;
};

struct Exec {
  // Its lowered form, while another launch can use that.
  struct Reusable {
    uint64_t memory_version = 0;
    bool in_window = true;
    Contents::Journal journal;
  };

  std::shared_ptr<Graph> graph;
  std::map<uint64_t, Graph::Node*> nodes;  // By identity, its children's too.
  uint64_t number = 0;
  GraphId lowered{};
  uint64_t digest = 0;  // Of that form.
  std::optional<Reusable> reusable;
  EventId last_launch{};
  QueueId last_queue{};
};

// The ops of one launch, in an order that the edges allow. `lower` is told whether the work may
// start before its dependencies have finished.
// `choose_bodies` calls `add` with the index of each child that a node runs, in order.
using ChooseBodies =
    std::function<void(const Graph::Node&, const std::function<void(size_t)>& add)>;
std::vector<Op> Expand(const Graph& graph, const std::function<Task(const Work&, bool)>& lower,
                       const ChooseBodies& choose_bodies);

// Those that return a bool return false for a graph, exec or node that the log has not shown.
class Graphs {
 public:
  explicit Graphs(Pageable& pageable) : pageable_(pageable) {}

  bool Apply(const log::Graph& call);
  bool Apply(const log::GraphEdge& edge);
  // Work that adds or changes a node.
  bool AddOrSetNode(Work work);
  Exec* FindExec(uint64_t handle);

  bool ApplyCapture(const Stream& stream, const log::Record& record);
  // The stream is gone. If it began a capture, that is over too.
  void LeaveCapture(const Stream& stream);
  bool IsCapturing(const Stream& stream) const { return frontiers_.contains(&stream); }
  // Work on a capturing stream, which also stands in the `others`.
  bool Capture(const Stream& stream, Work work, const std::vector<Stream*>& others = {});
  // Each returns whether the call is one of a capture's forks or joins, and so is dealt with (G2).
  bool CaptureRecord(const Stream& stream, uint64_t event);
  bool CaptureWait(const Stream& stream, uint64_t event);
  void ForgetEvent(uint64_t event) { event_frontiers_.erase(event); }

 private:
  struct Where {
    std::weak_ptr<Graph> graph;
    size_t index = 0;
  };
  // What the next captured node will depend on.
  struct Frontier {
    std::shared_ptr<Graph> graph;
    std::vector<Graph::Edge> edges;
    bool is_origin = false;
  };

  std::shared_ptr<Graph> Clone(const Graph& graph);
  void EndCapture(const Stream& stream);
  Graph::Node* FindNode(Exec& exec, uint64_t handle);
  Graph::Node* FindNode(uint64_t handle);
  std::shared_ptr<Graph> FindGraph(uint64_t handle);
  bool AddNode(const std::shared_ptr<Graph>& graph, Work work, std::vector<Graph::Edge> edges);
  bool SetWork(Graph::Node& node, Work work);
  bool ApplyToExec(const log::Graph& call);

  Pageable& pageable_;
  uint64_t identities_ = 0;
  std::map<uint64_t, std::shared_ptr<Graph>> graphs_;
  std::map<uint64_t, Where> nodes_;
  std::map<uint64_t, Exec> execs_;
  uint64_t instantiated_ = 0;
  std::map<const Stream*, Frontier> frontiers_;
  std::map<uint64_t, Frontier> event_frontiers_;
};

}  // namespace racecheck::lower
