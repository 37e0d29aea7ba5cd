// The ops that are on no slot. A graph 100,000 tasks wide would need as many clock entries, so such
// ops keep their edges instead.
//
// A path from a loose op either stays loose, and a search finds it, or passes through a slotted op.
// For the second case each node lists its exits: slotted ops that follow it, such that every
// slotted op that follows it is, or follows, one of them. Adding exits costs O(edges) per exit, and
// most nodes get one.
//
//   a ──> b ──> [H] ──> d      H is slotted, and the rest are loose.
//   └───> c ──> e
//
// Closing H makes it an exit of b, and then of a. So "a precedes d" is one look at d's clock, which
// has reached H. e's clock has no H, so "a precedes e" searches forward from a and backward from e,
// and the two meet at c. "b precedes e" needs no search: their depths are 2 and 3, and there is no
// edge between them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "checker/order/clock.h"
#include "checker/order/prefetch.h"
#include "checker/order/window.h"

namespace racecheck::checker {

class LooseGraph {
 public:
  Stamp Add(Time time);
  // `to` is the newest node.
  void AddEdge(Stamp from, Stamp to);
  // Notes that the slotted op `exit` follows `from`.
  void AddExit(Stamp from, const Point& exit);

  // A retired op precedes every op still to come, and its node is gone.
  bool Retired(Stamp op) const { return op.time < first_time_; }
  // Retires the oldest nodes, for as long as they have an exit within `watermark`.
  void Retire(const Point& watermark);

  // These take ops that are not retired.
  std::optional<Stamp> ExitWithin(Stamp op, const Point& point) const;
  // The number of nodes on the longest loose path to `op`.
  uint32_t Depth(Stamp op) const { return At(op.node).depth; }
  // Whether an edge, or an earlier search, shows that `from` precedes the newest node `to`.
  bool KnownToReach(Stamp from, Stamp to) const { return At(from.node).reaches == to.time; }
  // Whether a loose path leads from `from` to the newest node `to`.
  bool Reaches(Stamp from, Stamp to);

  [[gnu::always_inline]] void Prefetch(Stamp op) const { PrefetchWhole(&At(op.node)); }

  size_t size() const { return nodes_.size(); }
  // Edges followed so far.
  uint64_t work() const { return work_; }

 private:
  // Numbers wrap round, and only their distance from `first_node_` counts.
  using NodeId = uint32_t;

  struct Node {
    Time time = kNoTime;
    Time reaches = kNoTime;
    uint64_t visit = 0;
    uint32_t depth = 1;
    absl::InlinedVector<Stamp, 1> exits;
    absl::InlinedVector<NodeId, 4> predecessors;
    absl::InlinedVector<NodeId, 4> successors;
  };

  // One direction of a search from both ends.
  struct Frontier {
    absl::InlinedVector<NodeId, 4> Node::* edges = nullptr;
    uint64_t mark = 0;
    std::vector<NodeId> queue;
    size_t next = 0;
    size_t edges_seen = 0;
  };

  bool Live(NodeId id) const { return NodeId{id - first_node_} < nodes_.size(); }
  bool IsNewest(Stamp op) const { return NodeId{op.node - first_node_} + 1 == nodes_.size(); }
  Node& At(NodeId id) { return nodes_[NodeId{id - first_node_}]; }
  const Node& At(NodeId id) const { return nodes_[NodeId{id - first_node_}]; }
  void Start(Frontier& frontier, NodeId id);
  size_t CostAfterStep(const Frontier& frontier) const;

  Window<Node> nodes_;
  NodeId first_node_ = 0;
  Time first_time_ = kNoTime;
  uint64_t visits_ = 0;
  uint64_t work_ = 0;
  Frontier forward_{.edges = &Node::successors};
  Frontier backward_{.edges = &Node::predecessors};
  std::vector<NodeId> stack_;
};

}  // namespace racecheck::checker
