// From a graph's nodes and edges to the ops of one launch.
#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

#include "capture/lower/graphs/graphs.h"

namespace racecheck::lower {
namespace {

using Ids = std::vector<OpId>;

void Add(Ids& ids, const Ids& more) {
  for (const OpId id : more) {
    if (std::ranges::find(ids, id) == ids.end()) ids.push_back(id);
  }
}

// Each node after those it depends on, and otherwise as they were made. No exec has a cycle.
std::vector<size_t> RunningOrder(const Graph& graph) {
  std::vector<size_t> missing(graph.nodes.size());
  std::vector<std::vector<size_t>> dependents(graph.nodes.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    if (graph.nodes[i].removed) continue;
    for (const Graph::Edge& edge : graph.nodes[i].edges) {
      if (graph.nodes[edge.from].removed) continue;
      dependents[edge.from].push_back(i);
      ++missing[i];
    }
    if (missing[i] == 0) ready.push(i);
  }
  std::vector<size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const size_t next : dependents[order.back()]) {
      if (--missing[next] == 0) ready.push(next);
    }
  }
  return order;
}

class Expansion {
 public:
  Expansion(const std::function<Task(const Work&, bool)>& lower, const ChooseBodies& choose_bodies)
      : lower_(lower), choose_bodies_(choose_bodies) {}

  // Returns ops that finish only once all of the graph's have.
  Ids AddGraph(const Graph& graph, const Ids& entry) {
    std::vector<Points> points(graph.nodes.size());
    for (const size_t i : RunningOrder(graph)) {
      const Graph::Node& node = graph.nodes[i];
      Ids start = entry;
      Ids rest = entry;  // What precedes its dependency wait's return.
      bool starts_early = false;
      for (const Graph::Edge& edge : node.edges) {
        Points& from = points[edge.from];
        const bool begun_is_enough = edge.kind == log::GraphEdge::kLaunchCompletion;  // P6
        const bool programmatic = edge.kind == log::GraphEdge::kProgrammatic;         // P5
        Add(start, begun_is_enough ? from.start : programmatic ? from.trigger : from.end);
        Add(rest, begun_is_enough ? from.start : from.end);
        from.is_awaited |= !begun_is_enough;
        starts_early |= programmatic;
      }
      points[i] = AddNode(node, std::move(start), std::move(rest), starts_early);
    }
    Ids exits;
    for (const Points& node : points) {
      if (!node.is_awaited) exits.insert(exits.end(), node.end.begin(), node.end.end());
    }
    return exits.empty() ? entry : exits;
  }

  std::vector<Op> ops;

 private:
  // What has finished when a node starts, when it lets dependents start, and when it ends.
  struct Points {
    Ids start;
    Ids trigger;
    Ids end;
    bool is_awaited = false;
  };

  Points AddNode(const Graph::Node& node, Ids start, Ids rest, bool starts_early) {
    Points points = {std::move(start), rest, std::move(rest)};
    if (!node.enabled) return points;
    if (!node.children.empty()) {
      choose_bodies_(node,
                     [&](size_t body) { points.end = AddGraph(*node.children[body], points.end); });
      return points;
    }
    Task task = lower_(node.work, starts_early);
    if (task.triggers_early) points.trigger = points.start;
    if (task.early) points.end.push_back(Push(*std::move(task.early), points.start));
    const auto write_part = [&](Op part) {
      const Ids after = part.after;
      return Push(std::move(part), after);
    };
    for (Op& op : task.ops) {
      points.end = {Push(std::move(op), points.end)};
      if (task.parts.empty()) continue;
      points.end = WriteParts(std::exchange(task.parts, {}), points.end.front(), write_part);
    }
    return points;
  }

  OpId Push(Op op, const Ids& after) {
    op.id = OpId{ops.size() + 1};
    op.after = after;
    return ops.emplace_back(std::move(op)).id;
  }

  const std::function<Task(const Work&, bool)>& lower_;
  const ChooseBodies& choose_bodies_;
};

}  // namespace

std::vector<Op> Expand(const Graph& graph, const std::function<Task(const Work&, bool)>& lower,
                       const ChooseBodies& choose_bodies) {
  Expansion expansion(lower, choose_bodies);
  expansion.AddGraph(graph, {});
  return std::move(expansion.ops);
}

}  // namespace racecheck::lower
