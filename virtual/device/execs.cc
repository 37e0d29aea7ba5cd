// Instantiated graphs, and their updates.
#include <algorithm>

#include "virtual/device/graphs.h"
#include "virtual/device/memory.h"

namespace racecheck::virtual_gpu {
namespace {

bool HaveOneDirection(const api::CopyWork& a, const api::CopyWork& b) {
  return (a.sides.to == Residence::kDevice) == (b.sides.to == Residence::kDevice) &&
         (a.sides.from == Residence::kDevice) == (b.sides.from == Residence::kDevice);
}

// Nodes are paired in order of creation. Empty if `to` can take the parameters of `from`.
UpdateResult Mismatch(const Graph& to, const Graph& from) {
  if (to.nodes.size() != from.nodes.size()) return {UpdateResult::kTopologyChanged};
  std::map<Handle, Handle> paired;
  for (Size i = 0; i < to.nodes.size(); ++i) paired[to.nodes[i]] = from.nodes[i];
  const auto same = [&](const Edge& a, const Edge& b) {
    return paired[a.from] == b.from && a.data.from_port == b.data.from_port;
  };
  for (const Handle handle : to.nodes) {
    const Node& ours = Find<Node>(handle);
    const Node& theirs = Find<Node>(paired[handle]);
    if (!std::ranges::equal(ours.dependencies, theirs.dependencies, same)) {
      return {UpdateResult::kTopologyChanged, theirs.handle};
    }
    if (TypeOf(ours.work) != TypeOf(theirs.work))
      return {UpdateResult::kTypeChanged, theirs.handle};
    const auto* copy = std::get_if<api::CopyWork>(&ours.work);
    if (copy != nullptr && !HaveOneDirection(*copy, std::get<api::CopyWork>(theirs.work))) {
      return {UpdateResult::kParametersChanged, theirs.handle};
    }
    if (ours.children.size() != theirs.children.size()) {
      return {UpdateResult::kTopologyChanged, theirs.handle};
    }
    for (Size i = 0; i < ours.children.size(); ++i) {
      const UpdateResult inner =
          Mismatch(Find<Graph>(ours.children[i]), Find<Graph>(theirs.children[i]));
      if (inner.code != UpdateResult::kUpdated) return inner;
    }
  }
  return {};
}

void TakeParameters(Graph& to, const Graph& from) {
  to.objects = from.objects;
  for (Size i = 0; i < to.nodes.size(); ++i) {
    Node& ours = Find<Node>(to.nodes[i]);
    const Node& theirs = Find<Node>(from.nodes[i]);
    ours.work = theirs.work;
    ours.turn = theirs.turn;
    ours.epilogues = theirs.epilogues;
    for (Size child = 0; child < ours.children.size(); ++child) {
      TakeParameters(Find<Graph>(ours.children[child]), Find<Graph>(theirs.children[child]));
    }
  }
}

Node& SwitchableNode(Handle exec, Handle original) {
  Node& node = NodeOfExec(exec, original);
  const NodeType type = TypeOf(node.work);
  Require(type == NodeType::kKernel || type == NodeType::kCopy || type == NodeType::kFill);
  return node;
}

}  // namespace

std::vector<const Node*> Sorted(const Graph& graph) {
  std::vector<const Node*> sorted;
  std::map<Handle, Size> awaited;
  std::multimap<Handle, const Node*> dependents;
  for (const Handle handle : graph.nodes) {
    const Node& node = Find<Node>(handle);
    awaited[handle] = node.dependencies.size();
    if (node.dependencies.empty()) sorted.push_back(&node);
    for (const Edge& edge : node.dependencies) dependents.emplace(edge.from, &node);
  }
  for (Size i = 0; i < sorted.size(); ++i) {
    for (auto [next, end] = dependents.equal_range(sorted[i]->handle); next != end; ++next) {
      if (--awaited[next->second->handle] == 0) sorted.push_back(next->second);
    }
  }
  return sorted;
}

Node& NodeOfExec(Handle exec, Handle node) {
  const auto& copies = Find<Exec>(exec).copies;
  Require(copies.contains(node));
  return Find<Node>(copies.at(node));
}

void Instantiate(Handle* exec, Handle graph, std::uint64_t flags) {
  const Graph& original = Find<Graph>(graph);
  Require(exec != nullptr && Sorted(original).size() == original.nodes.size());
  const Graph& copy = CopyGraph(original, /*owned=*/true);
  auto& made = Create<Exec>();
  made.graph = copy.handle;
  made.flags = flags;
  for (const Handle node : copy.nodes) made.copies[Find<Node>(node).original] = node;
  *exec = made.handle;
}

void DestroyExec(Handle exec) {
  DropGraph(Find<Exec>(exec).graph);
  All<Exec>().erase(exec);
}

void UpdateExec(Handle exec, Handle graph, UpdateResult* result) {
  Given(result) = {UpdateResult::kError};
  auto& ours = Find<Graph>(Find<Exec>(exec).graph);
  *result = Mismatch(ours, Find<Graph>(graph));
  Require(result->code == UpdateResult::kUpdated, kGraphExecUpdateFailure);
  TakeParameters(ours, Find<Graph>(graph));
}

void UpdateExecInParts(Handle exec, Handle graph, Handle* node, int* code) {
  UpdateResult result = Mismatch(Find<Graph>(Find<Exec>(exec).graph), Find<Graph>(graph));
  if (node != nullptr) *node = result.node;
  if (code != nullptr) *code = result.code;
  UpdateExec(exec, graph, &result);
}

void UploadExec(Handle exec, Handle stream) {
  Find<Exec>(exec);
  FindStream(stream);
}

void SetNodeEnabled(Handle exec, Handle node, unsigned enabled) {
  SwitchableNode(exec, node).enabled = enabled != 0;
}
void GetNodeEnabled(Handle exec, Handle node, unsigned* enabled) {
  Given(enabled) = SwitchableNode(exec, node).enabled ? 1 : 0;
}

}  // namespace racecheck::virtual_gpu
