#include "checker/order/loose_graph.h"

#include <algorithm>

#include "common/dcheck.h"

namespace racecheck::checker {
namespace {

std::optional<Stamp> FirstWithin(const absl::InlinedVector<Stamp, 1>& exits, const Point& point) {
  for (const Stamp& exit : exits) {
    if (point.Reached(exit)) return exit;
  }
  return std::nullopt;
}

}  // namespace

Stamp LooseGraph::Add(Time time) {
  const auto id = static_cast<NodeId>(first_node_ + nodes_.size());
  nodes_.emplace_back().time = time;
  return {time, Stamp::kLoose, id};
}

void LooseGraph::AddEdge(Stamp from, Stamp to) {
  DCHECK(from.loose() && from.time < to.time && IsNewest(to));
  if (Retired(from) || KnownToReach(from, to)) return;
  Node& source = At(from.node);
  Node& target = At(to.node);
  source.reaches = to.time;
  source.successors.push_back(to.node);
  target.predecessors.push_back(from.node);
  target.depth = std::max(target.depth, source.depth + 1);
}

void LooseGraph::AddExit(Stamp from, const Point& exit) {
  DCHECK(from.loose() && exit.stamp.slotted() && from.time < exit.stamp.time);
  if (Retired(from)) return;
  stack_.assign(1, from.node);
  while (!stack_.empty()) {
    const NodeId id = stack_.back();
    stack_.pop_back();
    ++work_;
    // A node that already has an exit at or before this one passed it on to its ancestors.
    if (!Live(id) || FirstWithin(At(id).exits, exit)) continue;
    Node& node = At(id);
    node.exits.push_back(exit.stamp);
    stack_.insert(stack_.end(), node.predecessors.begin(), node.predecessors.end());
  }
}

void LooseGraph::Retire(const Point& watermark) {
  while (!nodes_.empty() && FirstWithin(nodes_.front().exits, watermark)) {
    first_time_ = After(nodes_.front().time);
    nodes_.pop_front();
    ++first_node_;
  }
}

std::optional<Stamp> LooseGraph::ExitWithin(Stamp op, const Point& point) const {
  return FirstWithin(At(op.node).exits, point);
}

void LooseGraph::Start(Frontier& frontier, NodeId id) {
  frontier.mark = At(id).visit = ++visits_;
  frontier.queue.assign(1, id);
  frontier.next = 0;
  frontier.edges_seen = 0;
}

size_t LooseGraph::CostAfterStep(const Frontier& frontier) const {
  return frontier.edges_seen + (At(frontier.queue[frontier.next]).*frontier.edges).size();
}

bool LooseGraph::Reaches(Stamp from, Stamp to) {
  DCHECK(Live(from.node) && IsNewest(to));
  if (KnownToReach(from, to)) return true;
  // Depth grows along every edge, so a path has only nodes between these two depths.
  const uint32_t low = Depth(from);
  const uint32_t high = Depth(to);
  if (low + 1 >= high) return false;

  Start(forward_, from.node);
  Start(backward_, to.node);
  while (forward_.next < forward_.queue.size() && backward_.next < backward_.queue.size()) {
    // Advancing the cheaper side keeps the search from fanning out at a hub.
    const bool go_forward = CostAfterStep(forward_) <= CostAfterStep(backward_);
    Frontier& side = go_forward ? forward_ : backward_;
    const uint64_t goal = (go_forward ? backward_ : forward_).mark;
    for (const NodeId id : At(side.queue[side.next++]).*side.edges) {
      ++side.edges_seen;
      ++work_;
      if (!Live(id)) continue;
      Node& node = At(id);
      if (node.visit == goal) {
        At(from.node).reaches = to.time;
        return true;
      }
      if (node.visit == side.mark || node.depth <= low || node.depth >= high) continue;
      node.visit = side.mark;
      side.queue.push_back(id);
    }
  }
  return false;
}

}  // namespace racecheck::checker
