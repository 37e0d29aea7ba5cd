// Instantiated graphs. An exec is a private copy of its graph, whose nodes remember their
// originals.
#include <algorithm>
#include <utility>

#include "capture/probe/virtual/cuda/work.h"

namespace racecheck::virtual_cuda {
namespace {

struct Exec {
  std::uint64_t handle = 0;
  std::uint64_t graph = 0;
  std::uint64_t flags = 0;
  std::map<std::uint64_t, std::uint64_t> copies;  // Of its nodes, by original.
  Frontier pending;                               // Its launches run one after another.
};

// The nodes, each after those that it depends on. Those on or after a cycle are left out.
std::vector<const Node*> Sorted(const Graph& graph) {
  std::vector<const Node*> sorted;
  std::map<std::uint64_t, std::size_t> awaited;
  std::multimap<std::uint64_t, const Node*> dependents;
  for (const std::uint64_t handle : graph.nodes) {
    const Node& node = NodeOf(handle);
    awaited[handle] = node.dependencies.size();
    if (node.dependencies.empty()) sorted.push_back(&node);
    for (const Edge& edge : node.dependencies) dependents.emplace(edge.from, &node);
  }
  for (std::size_t i = 0; i < sorted.size(); ++i) {
    for (auto [next, end] = dependents.equal_range(sorted[i]->handle); next != end; ++next) {
      if (--awaited[next->second->handle] == 0) sorted.push_back(next->second);
    }
  }
  return sorted;
}

// Visits child graphs too.
void ForEachWork(const Graph& graph, const std::function<void(const Work&)>& visit) {
  for (const std::uint64_t handle : graph.nodes) {
    const Node& node = NodeOf(handle);
    if (node.enabled) visit(node.work);
    if (const auto* child = std::get_if<ChildWork>(&node.work)) {
      ForEachWork(All<Graph>().at(child->copy), visit);
    }
  }
}

void Instantiate(cudaGraphExec_t* handle, cudaGraph_t graph, std::uint64_t flags) {
  const Graph& original = Find<Graph>(graph);
  Require(handle != nullptr && Sorted(original).size() == original.nodes.size());
  const Graph& copy = CopyGraph(original, true);
  auto& exec = Create<Exec>();
  exec.graph = copy.handle;
  exec.flags = flags;
  for (const std::uint64_t node : copy.nodes) exec.copies[NodeOf(node).original] = node;
  log::Graph record{.graph = exec.handle, .other = Word(graph), .what = log::Graph::kInstantiate};
  if ((flags & cudaGraphInstantiateFlagAutoFreeOnLaunch) != 0)
    record.flags |= log::Graph::kAutoFree;
  if ((flags & cudaGraphInstantiateFlagDeviceLaunch) != 0)
    record.flags |= log::Graph::kDeviceLaunch;
  Log(record);
  *handle = As<cudaGraphExec_t>(exec.handle);
}

void GraphInstantiateWithParams(cudaGraphExec_t* exec, cudaGraph_t graph,
                                cudaGraphInstantiateParams* parameters) {
  Given(parameters).errNode_out = nullptr;
  parameters->result_out = cudaGraphInstantiateError;
  Instantiate(exec, graph, parameters->flags);
  parameters->result_out = cudaGraphInstantiateSuccess;
}

void GetFlags(cudaGraphExec_t exec, std::uint64_t* flags) {
  Given(flags) = Find<Exec>(exec).flags & ~std::uint64_t{cudaGraphInstantiateFlagUpload};
}

void GraphExecDestroy(cudaGraphExec_t handle) {
  const Exec& exec = Find<Exec>(handle);
  Log(log::Graph{.graph = exec.handle, .what = log::Graph::kDestroyExec});
  DestroyGraph(exec.graph);
  All<Exec>().erase(Word(handle));
}

void GraphUpload(cudaGraphExec_t exec, cudaStream_t stream) {
  Find<Exec>(exec);
  Submit(FindStream(stream), LibraryWork{});
}

void GraphLaunch(cudaGraphExec_t handle, cudaStream_t to) {
  Exec& exec = Find<Exec>(handle);
  Stream& stream = FindStream(to);
  RequireUncaptured(stream.position);
  RequireUsable(stream);
  const Graph& graph = All<Graph>().at(exec.graph);
  Frontier& pending = BeginWork(stream);
  TheExecutor().Merge(pending, exec.pending);
  const bool idle = TheExecutor().Finished(pending);
  bool has_host_function = false;
  ForEachWork(graph, [&](const Work& work) {
    has_host_function |= std::holds_alternative<HostWork>(work);
    const auto* allocate = std::get_if<log::AllocateAsync>(&work);
    Require(allocate == nullptr || !AllocationAt(allocate->address)->live ||
            (exec.flags & cudaGraphInstantiateFlagAutoFreeOnLaunch) != 0);
  });
  // A host function may yet write what a copy reads.
  ForEachWork(graph, [&](const Work& work) {
    const auto* copy = std::get_if<CopyWork>(&work);
    if (copy != nullptr && idle && !has_host_function) LogSource(*copy);
  });
  Log(log::GraphLaunch{{stream.logged}, exec.handle});
  RunGraph(graph, stream);
  EndWork(stream);
  exec.pending = pending;
  if (idle && has_host_function) Settle(pending);
}

// Nodes are paired in order of creation. Empty if `to` can take the parameters of `from`.
cudaGraphExecUpdateResultInfo Mismatch(const Graph& to, const Graph& from) {
  if (to.nodes.size() != from.nodes.size()) return {cudaGraphExecUpdateErrorTopologyChanged};
  std::map<std::uint64_t, std::uint64_t> paired;
  for (std::size_t i = 0; i < to.nodes.size(); ++i) paired[to.nodes[i]] = from.nodes[i];
  for (const std::uint64_t handle : to.nodes) {
    const Node& ours = NodeOf(handle);
    const Node& theirs = NodeOf(paired[handle]);
    auto* const culprit = As<cudaGraphNode_t>(theirs.handle);
    const auto same = [&](const Edge& a, const Edge& b) {
      return paired[a.from] == b.from && a.data.from_port == b.data.from_port;
    };
    if (!std::ranges::equal(ours.dependencies, theirs.dependencies, same)) {
      return {cudaGraphExecUpdateErrorTopologyChanged, culprit};
    }
    if (TypeOf(ours.work) != TypeOf(theirs.work)) {
      return {cudaGraphExecUpdateErrorNodeTypeChanged, culprit};
    }
    if (const auto* copy = std::get_if<CopyWork>(&ours.work)) {
      const auto& other = std::get<CopyWork>(theirs.work);
      if ((copy->to == Place::kDevice) != (other.to == Place::kDevice) ||
          (copy->from == Place::kDevice) != (other.from == Place::kDevice)) {
        return {cudaGraphExecUpdateErrorParametersChanged, culprit};
      }
    } else if (const auto* child = std::get_if<ChildWork>(&ours.work)) {
      const cudaGraphExecUpdateResultInfo inner = Mismatch(
          All<Graph>().at(child->copy), All<Graph>().at(std::get<ChildWork>(theirs.work).copy));
      if (inner.result != cudaGraphExecUpdateSuccess) return inner;
    }
  }
  return {};
}

void TakeParameters(Graph& to, const Graph& from) {
  to.objects = from.objects;
  for (std::size_t i = 0; i < to.nodes.size(); ++i) {
    Work& ours = NodeOf(to.nodes[i]).work;
    const Work& theirs = NodeOf(from.nodes[i]).work;
    if (const auto* child = std::get_if<ChildWork>(&ours)) {
      TakeParameters(All<Graph>().at(child->copy),
                     All<Graph>().at(std::get<ChildWork>(theirs).copy));
    } else if (!std::holds_alternative<ConditionalWork>(ours)) {
      ours = theirs;
    }
  }
}

void GraphExecUpdate(cudaGraphExec_t exec, cudaGraph_t graph,
                     cudaGraphExecUpdateResultInfo* result) {
  Given(result) = {cudaGraphExecUpdateError};
  Graph& ours = All<Graph>().at(Find<Exec>(exec).graph);
  *result = Mismatch(ours, Find<Graph>(graph));
  Require(result->result == cudaGraphExecUpdateSuccess, cudaErrorGraphExecUpdateFailure);
  TakeParameters(ours, Find<Graph>(graph));
  Log(log::Graph{.graph = Word(exec), .other = Word(graph), .what = log::Graph::kUpdate});
}

Node& SwitchableNode(cudaGraphExec_t exec, cudaGraphNode_t original) {
  Node& node = ExecNode(exec, original);
  const cudaGraphNodeType type = TypeOf(node.work);
  Require(type == cudaGraphNodeTypeKernel || type == cudaGraphNodeTypeMemcpy ||
          type == cudaGraphNodeTypeMemset);
  return node;
}

void GraphNodeSetEnabled(cudaGraphExec_t exec, cudaGraphNode_t node, unsigned enabled) {
  SwitchableNode(exec, node).enabled = enabled != 0;
  Log(log::Graph{.graph = Word(exec),
                 .node = Word(node),
                 .what = enabled != 0 ? log::Graph::kEnableNode : log::Graph::kDisableNode});
}

void GraphNodeGetEnabled(cudaGraphExec_t exec, cudaGraphNode_t node, unsigned* enabled) {
  Given(enabled) = SwitchableNode(exec, node).enabled ? 1 : 0;
}

}  // namespace

void RunGraph(const Graph& graph, Stream& stream) {
  for (const Node* node : Sorted(graph)) {
    if (node->enabled) Run(node->work, stream);
  }
}

Node& ExecNode(cudaGraphExec_t exec, cudaGraphNode_t node) {
  const auto& copies = Find<Exec>(exec).copies;
  const auto copy = copies.find(Word(node));
  Require(copy != copies.end());
  return NodeOf(copy->second);
}

void DefineExecs() {
  Define<&Instantiate>(
      "cudaGraphInstantiate cudaGraphInstantiateWithFlags cuGraphInstantiateWithFlags");
  RACECHECK_RUNTIME(GraphInstantiateWithParams, "cuGraphInstantiateWithParams");
  Define<&GetFlags>("cudaGraphExecGetFlags cuGraphExecGetFlags");
  RACECHECK_RUNTIME(GraphExecDestroy, "cuGraphExecDestroy");
  RACECHECK_RUNTIME(GraphUpload, "cuGraphUpload");
  RACECHECK_RUNTIME(GraphLaunch, "cuGraphLaunch");
  RACECHECK_RUNTIME(GraphExecUpdate, "cuGraphExecUpdate_v2");
  RACECHECK_RUNTIME(GraphNodeSetEnabled, "cuGraphNodeSetEnabled");
  RACECHECK_RUNTIME(GraphNodeGetEnabled, "cuGraphNodeGetEnabled");
}

}  // namespace racecheck::virtual_cuda
