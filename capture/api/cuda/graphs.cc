// Stream capture, graphs and their nodes.
//
// Most kinds of node have three entry points: one adds it, one changes it, and one changes it in an
// exec. Their parameters tell which, so one handler serves all three.
#include <optional>
#include <utility>

#include "capture/api/cuda/handlers.h"

namespace racecheck::api::cuda {
namespace {

using log::Capture;
using log::Graph;
using log::GraphEdge;
using log::Target;

template <typename Parameters>
const EdgeData* EdgeDataOf(const Parameters& p) {
  if constexpr (requires { p.dependencyData; }) return As<EdgeData>(p.dependencyData);
  if constexpr (requires { p.edgeData; }) return As<EdgeData>(p.edgeData);
  return nullptr;
}

template <typename Parameters>
Destination DestinationOf(const Parameters& p) {
  if constexpr (requires { p.phGraphNode; }) {
    Require(p.phGraphNode != nullptr && (p.dependencies != nullptr || p.numDependencies == 0));
    return {{Word(p.hGraph), 0, Target::kAddNode},
            As<Handle>(p.phGraphNode),
            {As<Handle>(p.dependencies), p.numDependencies},
            EdgeDataOf(p)};
  } else if constexpr (requires { p.hGraphExec; }) {
    return {{Word(p.hGraphExec), Word(p.hNode), Target::kSetExecNode}};
  } else {
    return {{0, Word(p.hNode), Target::kSetNode}};
  }
}

template <typename Kernel>
KernelWork KernelNodeOf(const Kernel& kernel) {
  const void* function = kernel.func;
  if constexpr (requires { kernel.kern; }) {
    if (function == nullptr) function = kernel.kern;
  }
  return LaunchOf(kernel, function, nullptr, kernel.kernelParams, kernel.extra);
}

template <typename Fill>
log::Fill FillOf(const Fill& fill) {
  Require(fill.elementSize != 0 && fill.width <= SIZE_MAX / fill.elementSize);
  return {.to = {fill.dst, fill.pitch},
          .width_bytes = fill.width * fill.elementSize,
          .height = fill.height,
          .value = fill.value,
          .element_bytes = static_cast<std::uint16_t>(fill.elementSize)};
}

// Nothing, for a type that is not modelled.
std::optional<Work> WorkOf(const DriverCall& call, CUgraphNodeParams& node) {
  switch (node.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return KernelNodeOf(node.kernel);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      return CopyOf(node.memcpy.copyParams);
    case CU_GRAPH_NODE_TYPE_MEMSET:
      return FillOf(node.memset);
    case CU_GRAPH_NODE_TYPE_HOST:
      return call.host_work;
    case CU_GRAPH_NODE_TYPE_GRAPH:
      if (node.graph.ownership != CU_GRAPH_CHILD_GRAPH_OWNERSHIP_CLONE) return std::nullopt;
      return log::GraphLaunch{{}, Word(node.graph.graph)};
    case CU_GRAPH_NODE_TYPE_EMPTY:
      return log::Empty{};
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      return log::EventWait{{}, Word(node.eventWait.event)};
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      return log::EventRecord{{}, Word(node.eventRecord.event)};
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      return As<AllocationParameters>(&node.alloc)->AsWork();
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return log::FreeAsync{{}, node.free.dptr};
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      return ConditionalWork{{.kind = static_cast<log::Conditional::Kind>(node.conditional.type)},
                             node.conditional.size,
                             As<Handle*>(&node.conditional.phGraph_out),
                             node.conditional.handle};
    default:
      return std::nullopt;
  }
}

// Makes a handler of a function that gives a node's work. An empty node keeps the edges of one that
// is not modelled.
template <typename Function>
auto Node(Function /*function*/) {
  return [](DriverCall& call, auto& p) {
    std::optional<Work> work = Function()(call, p);
    call.Ask(DestinationOf(p), work.value_or(log::Empty{}));
    if (!work) call.requests.back().unmodelled = "with this type of node";
  };
}

// The program's own struct stays as it is. See DefineHostFunctions in streams.cc.
template <typename Host>
void InsertThunkIn(DriverCall& call, Host& host) {
  call.host_work = HostThunk::Around(call, host.fn, host.userData);
  host.fn = call.host_work.function;
  host.userData = call.host_work.data;
}

void InsertThunk(DriverCall& call, const CUDA_HOST_NODE_PARAMS*& host) {
  if (host == nullptr) return;
  call.plain_substitute = *std::exchange(host, &call.plain_substitute);
  InsertThunkIn(call, call.plain_substitute);
}

void InsertThunk(DriverCall& call, CUgraphNodeParams*& node) {
  if (node == nullptr || node->type != CU_GRAPH_NODE_TYPE_HOST) return;
  call.substitute = *std::exchange(node, &call.substitute);
  InsertThunkIn(call, call.substitute.host);
}

// A virtual driver logs the whole node again. A real one does not say what else the node holds.
void CheckNodeAttribute(DriverCall& call, CUlaunchAttributeID id,
                        const CUlaunchAttributeValue& value) {
  CheckAttribute(call, id);
  log::Launch launch;
  ApplyAttribute(id, value, launch);
  if ((launch.flags & log::Launch::kDeviceUpdatable) != 0) {
    call.Unmodelled("that lets the device change the graph node");
  }
  if (launch.cluster[0] != 0 && call.requests.empty())
    call.Unmodelled("that sets a node's clusters");
}

// What the driver has copied during the call, so that the program may use the copies' handles.
void NameCopiedNodes(DriverCall& call, Handle graph) {
  for (const auto& [copy, original] : call.new_nodes) {
    if (original != 0) call.Log(Graph{graph, original, copy, Graph::kNameNode});
  }
}

#define RACECHECK_NODE(add, set, set_in_exec, handler) \
  RACECHECK_WORK(add, handler);                        \
  RACECHECK_WORK(set, handler);                        \
  RACECHECK_WORK(set_in_exec, handler)

void DefineNodes() {
  const auto kernel = Node([](DriverCall&, auto& p) { return KernelNodeOf(Given(p.nodeParams)); });
  RACECHECK_NODE(cuGraphAddKernelNode, cuGraphKernelNodeSetParams, cuGraphExecKernelNodeSetParams,
                 kernel);
  RACECHECK_NODE(cuGraphAddKernelNode_v2, cuGraphKernelNodeSetParams_v2,
                 cuGraphExecKernelNodeSetParams_v2, kernel);
  RACECHECK_ON(cuGraphKernelNodeSetAttribute,
               [](DriverCall& call, auto& p) { CheckNodeAttribute(call, p.attr, *p.value); });
  const auto copy = Node([](DriverCall&, auto& p) {
    if constexpr (requires { p.copyParams; }) {
      return CopyOf(Given(p.copyParams));
    } else {
      return CopyOf(Given(p.nodeParams));
    }
  });
  RACECHECK_NODE(cuGraphAddMemcpyNode, cuGraphMemcpyNodeSetParams, cuGraphExecMemcpyNodeSetParams,
                 copy);
  const auto fill = Node([](DriverCall&, auto& p) {
    if constexpr (requires { p.memsetParams; }) {
      return FillOf(Given(p.memsetParams));
    } else {
      return FillOf(Given(p.nodeParams));
    }
  });
  RACECHECK_NODE(cuGraphAddMemsetNode, cuGraphMemsetNodeSetParams, cuGraphExecMemsetNodeSetParams,
                 fill);
  const auto record =
      Node([](DriverCall&, auto& p) { return log::EventRecord{{}, Word(p.event)}; });
  RACECHECK_NODE(cuGraphAddEventRecordNode, cuGraphEventRecordNodeSetEvent,
                 cuGraphExecEventRecordNodeSetEvent, record);
  const auto wait = Node([](DriverCall&, auto& p) { return log::EventWait{{}, Word(p.event)}; });
  RACECHECK_NODE(cuGraphAddEventWaitNode, cuGraphEventWaitNodeSetEvent,
                 cuGraphExecEventWaitNodeSetEvent, wait);
  const auto host = Node([](DriverCall& call, auto&) { return call.host_work; });
  RACECHECK_NODE(cuGraphAddHostNode, cuGraphHostNodeSetParams, cuGraphExecHostNodeSetParams, host);
  const auto any =
      Node([](DriverCall& call, auto& p) { return WorkOf(call, Given(p.nodeParams)); });
  RACECHECK_NODE(cuGraphAddNode, cuGraphNodeSetParams, cuGraphExecNodeSetParams, any);
  RACECHECK_WORK(cuGraphAddNode_v2, any);

  const auto thunk = [](DriverCall& call, auto& p) { InsertThunk(call, p.nodeParams); };
  RACECHECK_BEFORE(cuGraphAddHostNode, thunk);
  RACECHECK_BEFORE(cuGraphHostNodeSetParams, thunk);
  RACECHECK_BEFORE(cuGraphExecHostNodeSetParams, thunk);
  RACECHECK_BEFORE(cuGraphAddNode, thunk);
  RACECHECK_BEFORE(cuGraphAddNode_v2, thunk);
  RACECHECK_BEFORE(cuGraphNodeSetParams, thunk);
  RACECHECK_BEFORE(cuGraphExecNodeSetParams, thunk);
  RACECHECK_ON(cuGraphHostNodeGetParams, [](DriverCall&, auto& p) {
    HostThunk::Remove(p.nodeParams->fn, p.nodeParams->userData);
  });

  const auto child =
      Node([](DriverCall&, auto& p) { return log::GraphLaunch{{}, Word(p.childGraph)}; });
  RACECHECK_WORK(cuGraphAddChildGraphNode, child);
  RACECHECK_WORK(cuGraphExecChildGraphNodeSetParams, child);
  RACECHECK_WORK(cuGraphAddEmptyNode, Node([](DriverCall&, auto&) { return log::Empty{}; }));
  const auto allocate = Node(
      [](DriverCall&, auto& p) { return Given(As<AllocationParameters>(p.nodeParams)).AsWork(); });
  RACECHECK_WORK(cuGraphAddMemAllocNode, allocate);
  const auto free = Node([](DriverCall&, auto& p) { return log::FreeAsync{{}, p.dptr}; });
  RACECHECK_WORK(cuGraphAddMemFreeNode, free);
  const auto unknown = Node([](DriverCall&, auto&) { return std::nullopt; });
  RACECHECK_WORK(cuGraphAddBatchMemOpNode, unknown);
  RACECHECK_WORK(cuGraphAddExternalSemaphoresSignalNode, unknown);
  RACECHECK_WORK(cuGraphAddExternalSemaphoresWaitNode, unknown);
}

template <typename Parameters>
void SaveDependencies(DriverCall& call, const Parameters& p) {
  // They may be the driver's own list, which the call changes.
  for (std::size_t i = 0; p.dependencies != nullptr && i < p.numDependencies; ++i) {
    call.saved_words.push_back(Word(p.dependencies[i]));
    if (KindOfEdge(EdgeDataOf(p), i) != GraphEdge::kFull) {
      call.Unmodelled("with a programmatic edge");
    }
  }
}

void DefineCapture() {
  const auto begun = [](DriverCall& call, auto& p) {
    call.Log(Capture{call.StreamOf(p.hStream), call.new_graph});
  };
  RACECHECK_ON(cuStreamBeginCapture, begun);
  RACECHECK_ON(cuStreamBeginCapture_v2, begun);
  const auto save = [](DriverCall& call, auto& p) { SaveDependencies(call, p); };
  RACECHECK_BEFORE(cuStreamBeginCaptureToGraph, save);
  RACECHECK_ON(cuStreamBeginCaptureToGraph, [](DriverCall& call, auto& p) {
    call.Log(Capture{call.StreamOf(p.hStream), Word(p.hGraph)}, {probe::BytesOf(call.saved_words)});
  });
  RACECHECK_ON(cuStreamEndCapture, [](DriverCall& call, auto& p) {
    call.Log(Capture{call.StreamOf(p.hStream), p.phGraph == nullptr ? 0 : Word(*p.phGraph),
                     Capture::kEnd});
  });
  RACECHECK_WHEN(kOnFailure, cuStreamEndCapture, [](DriverCall& call, auto& p) {
    if (call.result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED ||
        call.result == CUDA_ERROR_STREAM_CAPTURE_UNJOINED) {
      call.Log(Capture{call.StreamOf(p.hStream), 0, Capture::kEnd});
    }
  });
  const auto updated = [](DriverCall& call, auto& p) {
    const bool replaces = (p.flags & CU_STREAM_SET_CAPTURE_DEPENDENCIES) != 0;
    call.Log(Capture{call.StreamOf(p.hStream), 0,
                     replaces ? Capture::kSetDependencies : Capture::kAddDependencies},
             {probe::BytesOf(call.saved_words)});
  };
  RACECHECK_BEFORE(cuStreamUpdateCaptureDependencies, save);
  RACECHECK_BEFORE(cuStreamUpdateCaptureDependencies_v2, save);
  RACECHECK_ON(cuStreamUpdateCaptureDependencies, updated);
  RACECHECK_ON(cuStreamUpdateCaptureDependencies_v2, updated);
  RACECHECK_PER_THREAD(cuStreamBeginCapture, _ptsz);
  RACECHECK_PER_THREAD(cuStreamBeginCapture_v2, _ptsz);
  RACECHECK_PER_THREAD(cuStreamBeginCaptureToGraph, _ptsz);
  RACECHECK_PER_THREAD(cuStreamEndCapture, _ptsz);
  RACECHECK_PER_THREAD(cuStreamUpdateCaptureDependencies, _ptsz);
  RACECHECK_PER_THREAD(cuStreamUpdateCaptureDependencies_v2, _ptsz);
}

template <bool kRemoved>
constexpr auto kEdges = [](DriverCall& call, auto& p) {
  for (std::size_t i = 0; i < p.numDependencies; ++i) {
    call.Log(GraphEdge{Word(p.from[i]), Word(p.to[i]), KindOfEdge(EdgeDataOf(p), i), kRemoved});
  }
};

void LogExec(DriverCall& call, CUgraphExec exec, CUgraph graph, std::uint64_t given) {
  std::uint32_t flags = 0;
  if ((given & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0) flags |= Graph::kAutoFree;
  if ((given & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) != 0) flags |= Graph::kDeviceLaunch;
  call.Log(Graph{Word(exec), Word(graph), 0, Graph::kInstantiate, flags});
}

void DefineExecs() {
  const auto made = [](DriverCall& call, auto& p) { LogExec(call, *p.phGraphExec, p.hGraph, 0); };
  RACECHECK_ON(cuGraphInstantiate, made);
  RACECHECK_ON(cuGraphInstantiate_v2, made);
  RACECHECK_ON(cuGraphInstantiateWithFlags,
               [](DriverCall& call, auto& p) { LogExec(call, *p.phGraphExec, p.hGraph, p.flags); });
  RACECHECK_ON(cuGraphInstantiateWithParams, [](DriverCall& call, auto& p) {
    LogExec(call, *p.phGraphExec, p.hGraph, p.instantiateParams->flags);
  });
  const auto updated = [](DriverCall& call, auto& p) {
    call.Log(Graph{Word(p.hGraphExec), Word(p.hGraph), 0, Graph::kUpdate});
  };
  RACECHECK_ON(cuGraphExecUpdate, updated);
  RACECHECK_ON(cuGraphExecUpdate_v2, updated);
  RACECHECK_ON(cuGraphNodeSetEnabled, [](DriverCall& call, auto& p) {
    call.Log(Graph{Word(p.hGraphExec), 0, Word(p.hNode),
                   p.isEnabled != 0 ? Graph::kEnableNode : Graph::kDisableNode});
  });
  RACECHECK_BEFORE(cuGraphExecDestroy, [](DriverCall& call, auto& p) {
    call.Log(Graph{Word(p.hGraphExec), 0, 0, Graph::kDestroyExec});
  });
  RACECHECK_STREAM_WORK(cuGraphLaunch, [](DriverCall& call, auto& p) {
    call.Ask({{call.StreamOf(p.hStream)}}, log::GraphLaunch{{}, Word(p.hGraph)});
  });
  RACECHECK_PER_THREAD(cuGraphInstantiateWithParams, _ptsz);
}

}  // namespace

void DefineGraphs() {
  DefineNodes();
  DefineCapture();
  DefineExecs();
  RACECHECK_ON(cuGraphCreate, [](DriverCall& call, auto& p) { call.Log(Graph{Word(*p.phGraph)}); });
  RACECHECK_BEFORE(cuGraphDestroy, [](DriverCall& call, auto& p) {
    call.Log(Graph{Word(p.hGraph), 0, 0, Graph::kDestroy});
  });
  RACECHECK_ON(cuGraphDestroyNode, [](DriverCall& call, auto& p) {
    call.Log(Graph{0, 0, Word(p.hNode), Graph::kRemoveNode});
  });
  RACECHECK_ON(cuGraphAddDependencies, kEdges<false>);
  RACECHECK_ON(cuGraphAddDependencies_v2, kEdges<false>);
  RACECHECK_ON(cuGraphRemoveDependencies, kEdges<true>);
  RACECHECK_ON(cuGraphRemoveDependencies_v2, kEdges<true>);
  RACECHECK_ON(cuGraphClone, [](DriverCall& call, auto& p) {
    call.Log(Graph{Word(*p.phGraphClone), Word(p.originalGraph), 0, Graph::kClone});
    NameCopiedNodes(call, Word(*p.phGraphClone));
  });
  RACECHECK_ON(cuGraphNodeFindInClone, [](DriverCall& call, auto& p) {
    call.Log(Graph{Word(p.hClonedGraph), Word(p.hOriginalNode), Word(*p.phNode), Graph::kNameNode});
  });
  RACECHECK_ON(cuGraphChildGraphNodeGetGraph, [](DriverCall& call, auto& p) {
    call.Log(Graph{Word(*p.phGraph), 0, Word(p.hNode), Graph::kNameChild});
    NameCopiedNodes(call, Word(*p.phGraph));
  });
}

}  // namespace racecheck::api::cuda
