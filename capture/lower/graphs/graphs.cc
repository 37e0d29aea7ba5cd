#include "capture/lower/graphs/graphs.h"

#include <algorithm>
#include <utility>

#include "capture/lower/work/library_calls.h"
#include "common/dcheck.h"

namespace racecheck::lower {
namespace {

using Edge = Graph::Edge;
using Node = Graph::Node;

std::shared_ptr<Graph> CopyOf(const Graph& graph) {
  auto copy = std::make_shared<Graph>(graph);
  for (Node& node : copy->nodes) {
    for (std::shared_ptr<Graph>& child : node.children) child = CopyOf(*child);
  }
  return copy;
}

void Index(Graph& graph, std::map<uint64_t, Node*>& nodes) {
  for (Node& node : graph.nodes) {
    nodes.emplace(node.identity, &node);
    for (const std::shared_ptr<Graph>& child : node.children) Index(*child, nodes);
  }
}

// An updated exec is still addressed by the nodes of the graph that it was made from (G9).
void InheritNames(const Graph& old, Graph& updated) {
  for (size_t i = 0; i < old.nodes.size() && i < updated.nodes.size(); ++i) {
    const Node& from = old.nodes[i];
    Node& to = updated.nodes[i];
    to.handle = from.handle;
    to.identity = from.identity;
    to.enabled = from.enabled;
    for (size_t c = 0; c < from.children.size() && c < to.children.size(); ++c) {
      InheritNames(*from.children[c], *to.children[c]);
    }
  }
}

bool IsKernel(const Work& work) {
  if (work.type() == log::Type::kLibraryCall) return LaunchesKernel(work.records.front());
  return work.type() == log::Type::kLaunch || work.type() == log::Type::kCollective;
}

void AddEdges(std::vector<Edge>& edges, const std::vector<Edge>& more) {
  for (const Edge& edge : more) {
    if (std::ranges::find(edges, edge) == edges.end()) edges.push_back(edge);
  }
}

}  // namespace

std::shared_ptr<Graph> Graphs::Clone(const Graph& graph) {
  auto clone = std::make_shared<Graph>(graph);
  for (Node& node : clone->nodes) {
    node.has_own_handle = false;
    node.identity = ++identities_;
    for (std::shared_ptr<Graph>& child : node.children) child = Clone(*child);
  }
  return clone;
}

Node* Graphs::FindNode(Exec& exec, uint64_t handle) {
  const Node* original = FindNode(handle);
  auto found = original ? exec.nodes.find(original->identity) : exec.nodes.end();
  if (found == exec.nodes.end() && handle != 0) {  // Its graph has been destroyed.
    found = std::ranges::find(exec.nodes, handle, [](const auto& n) { return n.second->handle; });
  }
  return found == exec.nodes.end() ? nullptr : found->second;
}

Node* Graphs::FindNode(uint64_t handle) {
  const auto where = nodes_.find(handle);
  const auto graph = where == nodes_.end() ? nullptr : where->second.graph.lock();
  return graph ? &graph->nodes[where->second.index] : nullptr;
}

std::shared_ptr<Graph> Graphs::FindGraph(uint64_t handle) {
  const auto found = graphs_.find(handle);
  return found == graphs_.end() ? nullptr : found->second;
}

Exec* Graphs::FindExec(uint64_t handle) {
  const auto found = execs_.find(handle);
  return found == execs_.end() ? nullptr : &found->second;
}

bool Graphs::Apply(const log::Graph& call) {
  switch (call.what) {
    case log::Graph::kCreate:
      graphs_[call.graph] = std::make_shared<Graph>();
      return true;
    case log::Graph::kDestroy:
      if (const auto graph = graphs_.extract(call.graph)) {
        for (const Node& node : graph.mapped()->nodes) {
          if (FindNode(node.handle) == &node) nodes_.erase(node.handle);
        }
      }
      return true;
    case log::Graph::kClone: {
      const auto original = FindGraph(call.other);
      if (original) graphs_[call.graph] = Clone(*original);
      return original != nullptr;
    }
    case log::Graph::kRemoveNode: {
      Node* node = FindNode(call.node);
      if (node != nullptr) node->removed = true;
      return node != nullptr;
    }
    case log::Graph::kNameNode: {
      const auto graph = FindGraph(call.graph);
      if (!graph) return false;
      const auto node = std::ranges::find_if(graph->nodes, [&](const Node& copy) {
        return !copy.has_own_handle && copy.handle == call.other;
      });
      if (node == graph->nodes.end()) return FindNode(call.node) != nullptr;
      node->handle = call.node;
      node->has_own_handle = true;
      nodes_[call.node] = {graph, static_cast<size_t>(node - graph->nodes.begin())};
      return true;
    }
    case log::Graph::kNameChild: {
      const Node* node = FindNode(call.node);
      if (node == nullptr || node->children.empty()) return false;
      graphs_[call.graph] = node->children.front();
      return true;
    }
    case log::Graph::kDestroyExec:
      execs_.erase(call.graph);
      return true;
    default:
      return ApplyToExec(call);
  }
}

bool Graphs::ApplyToExec(const log::Graph& call) {
  const auto source = FindGraph(call.other);
  if (call.what == log::Graph::kInstantiate && source)
    execs_[call.graph] = {.number = ++instantiated_};
  Exec* exec = FindExec(call.graph);
  if (exec == nullptr) return false;
  exec->reusable.reset();
  if (call.what == log::Graph::kEnableNode || call.what == log::Graph::kDisableNode) {  // G8
    Node* node = FindNode(*exec, call.node);
    if (node != nullptr) node->enabled = call.what == log::Graph::kEnableNode;
    return node != nullptr;
  }
  if (!source) return false;
  const std::shared_ptr<Graph> old = std::exchange(exec->graph, CopyOf(*source));
  if (old) InheritNames(*old, *exec->graph);
  exec->nodes.clear();
  Index(*exec->graph, exec->nodes);
  return true;
}

bool Graphs::Apply(const log::GraphEdge& edge) {
  Node* to = FindNode(edge.to);
  if (to == nullptr || FindNode(edge.from) == nullptr ||
      nodes_[edge.from].graph.lock() != nodes_[edge.to].graph.lock()) {
    return false;
  }
  const size_t from = nodes_[edge.from].index;
  if (edge.removed) std::erase_if(to->edges, [&](const Edge& e) { return e.from == from; });
  if (!edge.removed) to->edges.push_back({from, edge.kind});
  return true;
}

bool Graphs::SetWork(Node& node, Work work) {
  const log::Record& record = work.records.front();
  pageable_.Reserve(work);
  std::vector<std::shared_ptr<Graph>> children;
  if (work.type() == log::Type::kGraphLaunch) {
    const auto child = FindGraph(record.As<log::GraphLaunch>().graph);
    if (!child) return false;
    children = {Clone(*child)};
    if (!node.children.empty()) InheritNames(*node.children.front(), *children.front());
  } else if (work.type() == log::Type::kConditional) {
    std::string_view bodies = record.tail;
    for (const uint64_t body : log::Take<uint64_t>(bodies)) {
      children.push_back(graphs_[body] = std::make_shared<Graph>());
    }
  } else if (work.type() == log::Type::kCopy && work.records.size() > 1) {  // C10
    children = {std::make_shared<Graph>()};
    for (const log::Record& copy : work.records) {
      children.front()->nodes.push_back({.work = {{copy}, work.labels}});
    }
  }
  node.children = std::move(children);
  node.work = std::move(work);
  return true;
}

bool Graphs::AddNode(const std::shared_ptr<Graph>& graph, Work work, std::vector<Edge> edges) {
  Node node = {.handle = TargetOf(work.records.back()).node,
               .identity = ++identities_,
               .edges = std::move(edges)};
  if (!SetWork(node, std::move(work))) return false;
  if (node.handle != 0) nodes_[node.handle] = {graph, graph->nodes.size()};
  graph->nodes.push_back(std::move(node));
  return true;
}

bool Graphs::AddOrSetNode(Work work) {
  const log::Target target = TargetOf(work.records.front());
  if (target.how == log::Target::kAddNode) {
    const auto graph = FindGraph(target.handle);
    return graph && AddNode(graph, std::move(work), {});
  }
  Exec* exec = target.how == log::Target::kSetExecNode ? FindExec(target.handle) : nullptr;
  Node* node = target.how == log::Target::kSetNode ? FindNode(target.node) : nullptr;
  if (exec != nullptr) node = FindNode(*exec, target.node);
  if (node == nullptr) return false;
  if (!work.labels.layer) work.labels = node->work.labels;
  const bool had_children = !node->children.empty();
  const bool known = SetWork(*node, std::move(work));
  if (exec == nullptr) return known;
  exec->reusable.reset();
  if (had_children) {
    exec->nodes.clear();
    Index(*exec->graph, exec->nodes);
  }
  return known;
}

bool Graphs::ApplyCapture(const Stream& stream, const log::Record& record) {
  const auto call = record.As<log::Capture>();
  if (call.what == log::Capture::kBegin) {
    std::shared_ptr<Graph> graph = FindGraph(call.graph);
    if (!graph) graph = std::make_shared<Graph>();
    if (call.graph != 0) graphs_[call.graph] = graph;
    frontiers_[&stream] = {.graph = graph, .is_origin = true};
  }
  if (!IsCapturing(stream)) return false;
  Frontier& frontier = frontiers_[&stream];
  if (call.what == log::Capture::kEnd) {
    if (call.graph != 0) graphs_[call.graph] = frontier.graph;
    EndCapture(stream);
    return true;
  }
  if (call.what == log::Capture::kSetDependencies) frontier.edges.clear();  // G4
  std::string_view nodes = record.tail;
  for (const uint64_t node : log::Take<uint64_t>(nodes)) {
    if (FindNode(node) == nullptr || nodes_[node].graph.lock() != frontier.graph) return false;
    AddEdges(frontier.edges, {{nodes_[node].index}});
  }
  return true;
}

void Graphs::EndCapture(const Stream& stream) {
  const std::shared_ptr<Graph> graph = frontiers_[&stream].graph;
  std::erase_if(frontiers_, [&](const auto& other) { return other.second.graph == graph; });
  std::erase_if(event_frontiers_, [&](const auto& other) { return other.second.graph == graph; });
}

void Graphs::LeaveCapture(const Stream& stream) {
  if (IsCapturing(stream) && frontiers_[&stream].is_origin) EndCapture(stream);
  frontiers_.erase(&stream);
}

bool Graphs::Capture(const Stream& stream, Work work, const std::vector<Stream*>& others) {
  DCHECK(IsCapturing(stream));
  Frontier& frontier = frontiers_[&stream];
  std::vector<Frontier*> frontiers = {&frontier};
  for (const Stream* other : others) {
    if (!IsCapturing(*other) || frontiers_[other].graph != frontier.graph) continue;
    frontiers.push_back(&frontiers_[other]);
    AddEdges(frontier.edges, frontiers.back()->edges);
  }
  const auto launch =
      work.type() == log::Type::kLaunch ? work.records[0].As<log::Launch>() : log::Launch();
  if (launch.flags & log::Launch::kProgrammatic) {
    for (Edge& edge : frontier.edges) {
      if (edge.kind == log::GraphEdge::kFull && IsKernel(frontier.graph->nodes[edge.from].work)) {
        edge.kind = log::GraphEdge::kProgrammatic;
      }
    }
  }
  if (!AddNode(frontier.graph, std::move(work), frontier.edges)) return false;
  const size_t added = frontier.graph->nodes.size() - 1;
  for (Frontier* moved : frontiers) moved->edges = {{added}};
  if (launch.programmatic_event != 0) {
    event_frontiers_[launch.programmatic_event] = {frontier.graph,
                                                   {{added, log::GraphEdge::kProgrammatic}}};
  }
  if (launch.launch_completion_event != 0) {
    event_frontiers_[launch.launch_completion_event] = {
        frontier.graph, {{added, log::GraphEdge::kLaunchCompletion}}};
  }
  return true;
}

bool Graphs::CaptureRecord(const Stream& stream, uint64_t event) {
  if (IsCapturing(stream)) event_frontiers_[event] = frontiers_[&stream];
  return IsCapturing(stream);
}

bool Graphs::CaptureWait(const Stream& stream, uint64_t event) {
  const auto recorded = event_frontiers_.find(event);
  if (recorded == event_frontiers_.end()) return IsCapturing(stream);
  Frontier& frontier =
      frontiers_.try_emplace(&stream, Frontier{recorded->second.graph}).first->second;
  if (frontier.graph == recorded->second.graph) AddEdges(frontier.edges, recorded->second.edges);
  return true;
}

}  // namespace racecheck::lower
