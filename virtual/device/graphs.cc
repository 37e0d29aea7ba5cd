#include "virtual/device/graphs.h"

#include <algorithm>
#include <fstream>
#include <utility>

#include "virtual/device/memory.h"

namespace racecheck::virtual_gpu {
namespace {

struct FullEdge {
  Handle from = 0;
  Handle to = 0;
  EdgeData data;
};

// With null `first`, gives the count. Otherwise fills up to `*count` places, and clears the rest.
void Give(const std::vector<FullEdge>& items, Handle* first, Handle* second, EdgeData* data,
          Size* count) {
  const Size places = first == nullptr ? 0 : Given(count);
  for (Size i = 0; i < places; ++i) {
    const FullEdge item = i < items.size() ? items[i] : FullEdge{};
    Require(data != nullptr || item.data.from_port == EdgeData::kEnd, kLossyQuery);
    first[i] = item.from;
    if (second != nullptr) second[i] = item.to;
    if (data != nullptr) data[i] = item.data;
  }
  Given(count) = first == nullptr ? items.size() : std::min(places, items.size());
}

std::vector<FullEdge> EdgesOf(Handle graph) {
  std::vector<FullEdge> edges;
  for (const Handle node : Find<Graph>(graph).nodes) {
    for (const Edge& edge : Find<Node>(node).dependencies)
      edges.push_back({edge.from, node, edge.data});
  }
  return edges;
}

void GiveNodes(Handle graph, Handle* nodes, Size* count, bool roots_only) {
  std::vector<FullEdge> items;
  for (const Handle node : Find<Graph>(graph).nodes) {
    if (!roots_only || Find<Node>(node).dependencies.empty()) items.push_back({.from = node});
  }
  Give(items, nodes, nullptr, nullptr, count);
}

void ChangeEdges(Handle graph, const Handle* from, const Handle* to, const EdgeData* data,
                 Size count, bool adds) {
  Require(count == 0 || (from != nullptr && to != nullptr));
  for (Size i = 0; i < count; ++i) {
    const Edge edge =
        EdgesFrom(Find<Graph>(graph), from + i, data == nullptr ? nullptr : data + i, 1)[0];
    Node& node = Find<Node>(to[i]);
    const auto existing = std::ranges::find(node.dependencies, edge.from, &Edge::from);
    Require(node.graph == graph && node.handle != edge.from &&
            (existing == node.dependencies.end()) == adds);
    if (adds) {
      node.dependencies.push_back(edge);
    } else {
      node.dependencies.erase(existing);
    }
  }
}

// Such a node cannot be copied into another graph, nor changed.
bool IsFixed(NodeType type) {
  return type == NodeType::kAllocate || type == NodeType::kFree || type == NodeType::kConditional;
}

const Graph& Copyable(Handle graph) {
  for (const Handle node : Find<Graph>(graph).nodes) {
    Require(!IsFixed(TypeOf(Find<Node>(node).work)), kNotSupported);
  }
  return Find<Graph>(graph);
}

// The graphs that a node with this work must own.
std::vector<Handle> MakeChildren(const Work& work) {
  if (const auto* child = std::get_if<log::GraphLaunch>(&work)) {
    return {CopyGraph(Copyable(child->graph), /*owned=*/true).handle};
  }
  std::vector<Handle> bodies;
  const auto* choice = std::get_if<api::ConditionalWork>(&work);
  while (choice != nullptr && bodies.size() < choice->body_count) {
    auto& body = Create<Graph>();
    body.owned = true;
    bodies.push_back(body.handle);
  }
  return bodies;
}

void DropNode(Handle node) {
  for (const Handle child : Find<Node>(node).children) DropGraph(child);
  All<Node>().erase(node);
}

}  // namespace

NodeType TypeOf(const Work& work) {
  // In the order of Work. A library's routine is a kernel.
  using enum NodeType;
  constexpr NodeType kTypes[] = {kEmpty,    kKernel, kCopy,        kFill,   kHost,
                                 kKernel,   kChild,  kConditional, kRecord, kWait,
                                 kAllocate, kFree,   kStreamValue, kKernel};
  static_assert(std::size(kTypes) == std::variant_size_v<Work>);
  return kTypes[work.index()];
}

Graph& CopyGraph(const Graph& graph, bool owned) {
  auto& copy = Create<Graph>();
  copy.owned = owned;
  copy.objects = graph.objects;
  std::map<Handle, Handle> copies;
  for (const Handle original : graph.nodes) {
    const Handle handle = copies[original] = NewHandle();
    Node& node = All<Node>()[handle] = Find<Node>(original);
    node.handle = handle;
    node.graph = copy.handle;
    node.original = original;
    for (Handle& child : node.children) child = CopyGraph(Find<Graph>(child), true).handle;
    copy.nodes.push_back(handle);
  }
  for (const Handle node : copy.nodes) {
    for (Edge& edge : Find<Node>(node).dependencies) edge.from = copies.at(edge.from);
  }
  return copy;
}

void DropGraph(Handle graph) {
  for (const Handle node : Find<Graph>(graph).nodes) DropNode(node);
  All<Graph>().erase(graph);
}

std::vector<Edge> EdgesFrom(const Graph& graph, const Handle* nodes, const EdgeData* data,
                            Size count) {
  Require(nodes != nullptr || count == 0);
  std::vector<Edge> edges;
  for (Size i = 0; i < count; ++i) {
    Require(Find<Node>(nodes[i]).graph == graph.handle &&
            std::ranges::count(edges, nodes[i], &Edge::from) == 0);
    edges.push_back({nodes[i], data == nullptr ? EdgeData() : data[i]});
  }
  return edges;
}

Node& AddNode(Graph& graph, Work& work, std::vector<Edge> dependencies) {
  std::vector<Handle> children = MakeChildren(work);
  if (auto* launch = std::get_if<api::KernelWork>(&work)) OwnArguments(*launch);
  auto& node = Create<Node>();
  node = {node.handle,         graph.handle,           0, node.handle, work,
          std::move(children), std::move(dependencies)};
  if (auto* choice = std::get_if<api::ConditionalWork>(&work))
    *choice->bodies = node.children.data();
  graph.nodes.push_back(node.handle);
  return node;
}

void SetWork(Node& node, Work& work) {
  Require(TypeOf(work) == TypeOf(node.work) && !IsFixed(TypeOf(work)));
  if (auto* launch = std::get_if<api::KernelWork>(&work)) {
    OwnArguments(*launch);
    // A kernel node keeps its attributes.
    if (const auto* old = std::get_if<api::KernelWork>(&node.work)) {
      launch->record.flags = old->record.flags;
      std::ranges::copy(old->record.cluster, launch->record.cluster);
    }
  }
  for (const Handle child : std::exchange(node.children, MakeChildren(work))) DropGraph(child);
  node.work = work;
  node.turn = NextParty().call;
}

void CreateGraph(Handle* graph, unsigned flags) {
  Require(graph != nullptr && flags == 0);
  *graph = Create<Graph>().handle;
}

void DestroyGraph(Handle graph) {
  Require(!Find<Graph>(graph).owned);
  DropGraph(graph);
}

void CloneGraph(Handle* clone, Handle original) {
  Require(clone != nullptr);
  *clone = CopyGraph(Copyable(original), /*owned=*/false).handle;
}

void FindInClone(Handle* found, Handle original, Handle clone) {
  const std::vector<Handle>& nodes = Find<Graph>(clone).nodes;
  const auto copy =
      std::ranges::find(nodes, original, [](Handle node) { return Find<Node>(node).original; });
  Require(original != 0 && copy != nodes.end());
  Given(found) = *copy;
}

void DestroyNode(Handle node) {
  auto& graph = Find<Graph>(Find<Node>(node).graph);
  std::erase(graph.nodes, node);
  const auto leaves_it = [&](const Edge& edge) { return edge.from == node; };
  for (const Handle other : graph.nodes) std::erase_if(Find<Node>(other).dependencies, leaves_it);
  for (auto& [handle, stream] : All<Stream>()) std::erase_if(stream.position.tips, leaves_it);
  for (auto& [handle, event] : All<Event>()) std::erase_if(event.position.tips, leaves_it);
  DropNode(node);
}

void GetNodes(Handle graph, Handle* nodes, Size* count) { GiveNodes(graph, nodes, count, false); }
void GetRootNodes(Handle graph, Handle* nodes, Size* count) {
  GiveNodes(graph, nodes, count, true);
}

void GetEdges(Handle graph, Handle* from, Handle* to, EdgeData* data, Size* count) {
  Require((from == nullptr) == (to == nullptr));
  Give(EdgesOf(graph), from, to, data, count);
}

void GetDependencies(Handle node, Handle* nodes, EdgeData* data, Size* count) {
  std::vector<FullEdge> items;
  for (const Edge& edge : Find<Node>(node).dependencies) items.push_back({edge.from, 0, edge.data});
  Give(items, nodes, nullptr, data, count);
}

void GetDependents(Handle node, Handle* nodes, EdgeData* data, Size* count) {
  std::vector<FullEdge> items;
  for (const FullEdge& edge : EdgesOf(Find<Node>(node).graph)) {
    if (edge.from == node) items.push_back({edge.to, 0, edge.data});
  }
  Give(items, nodes, nullptr, data, count);
}

void AddEdges(Handle graph, const Handle* from, const Handle* to, const EdgeData* data,
              Size count) {
  ChangeEdges(graph, from, to, data, count, /*adds=*/true);
}

void RemoveEdges(Handle graph, const Handle* from, const Handle* to, const EdgeData* data,
                 Size count) {
  ChangeEdges(graph, from, to, data, count, /*adds=*/false);
}

// Only the nodes and edges, whatever the flags ask for.
void PrintGraph(Handle graph, const char* path) {
  const std::vector<FullEdge> edges = EdgesOf(graph);
  std::ofstream file(&Given(path));
  file << "digraph dot {\n";
  for (const Handle node : Find<Graph>(graph).nodes) file << node << ";\n";
  for (const FullEdge& edge : edges) file << edge.from << " -> " << edge.to << ";\n";
  Require(file.write("}\n", 2).flush().good(), kOperatingSystem);
}

void GetChildGraph(Handle node, Handle* graph) {
  WorkOf<log::GraphLaunch>(node);
  Given(graph) = Find<Node>(node).children.front();
}

void GetAllocationNode(Handle node, api::AllocationParameters* parameters) {
  const api::AllocateWork& work = WorkOf<api::AllocateWork>(node);
  Given(parameters) = {.pool = {.location = {Location::kDevice, work.device}},
                       .size = work.record.size,
                       .address = work.record.address};
}

void GetFreeNode(Handle node, Address* address) {
  Given(address) = WorkOf<log::FreeAsync>(node).address;
}

}  // namespace racecheck::virtual_gpu
