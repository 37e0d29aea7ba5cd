// Stream capture, graphs and their nodes.
//
// Most kinds of node have three entry points: one adds it, one changes it, and one changes it in an
// exec. They differ only in their first parameters, so one decoder of the rest serves all three.
#include <algorithm>
#include <vector>

#include "capture/api/hip/work.h"

namespace racecheck::api::hip {
namespace {

using log::Capture;
using log::Graph;
using log::Target;

std::span<const Handle> Nodes(const Handle* nodes, Size count) {
  Require(nodes != nullptr || count == 0);
  return {nodes, count};
}

Destination Adding(Handle* node, Handle graph, const Handle* dependencies, Size count) {
  return {{.handle = graph, .how = Target::kAddNode}, &Given(node), Nodes(dependencies, count)};
}

template <typename Decoder, typename = decltype(&Decoder::operator())>
struct NodeEntries;

template <typename Decoder, typename... Rest>
struct NodeEntries<Decoder, Work (Decoder::*)(Rest...) const> {
  static void Define(std::string_view add, std::string_view set, std::string_view set_in_exec) {
    DefineHandler(add,
                  [](Handle* node, Handle graph, const Handle* after, Size count, Rest... rest) {
                    Submit(Adding(node, graph, after, count), Decoder()(rest...));
                  });
    DefineHandler(set, [](Handle node, Rest... rest) {
      Submit({{0, node, Target::kSetNode}}, Decoder()(rest...));
    });
    DefineHandler(set_in_exec, [](Handle exec, Handle node, Rest... rest) {
      Submit({{exec, node, Target::kSetExecNode}}, Decoder()(rest...));
    });
  }
};

template <typename Decoder>
void DefineNode(std::string_view add, std::string_view set, std::string_view set_in_exec, Decoder) {
  NodeEntries<Decoder>::Define(add, set, set_in_exec);
}

// Gives the runtime a copy of the program's parameters in their place. It lasts until the thread's
// next one.
template <typename Parameters>
Parameters& Substitute(const Parameters* given) {
  static thread_local Parameters copy = {};
  copy = Given(given);
  *std::ranges::find(CurrentArguments().words, Word(given)) = Word(&copy);
  return copy;
}

HostWork InsertThunk(HostParameters& host) {
  const HostWork work = HostThunk::Around(CurrentCall(), host.function, host.data);
  host = {work.function, work.data};
  return work;
}

Work DriverFillOf(const void* parameters) {
  if (Major() >= 7) return FillOf(Given(static_cast<const FillParameters*>(parameters)));
  const auto& fill = Given(static_cast<const DriverFillParameters*>(parameters));
  return FillOf({fill.to, fill.element_bytes, fill.height, fill.pitch, fill.value, fill.width});
}

Work AnyWorkOf(NodeParameters* node) {
  switch (Given(node).type) {
    case kKernelNode:
      return KernelOf(node->kernel);
    case kCopyNode:
      return CopyOf(node->copy.parameters);
    case kFillNode:
      return FillOf(node->fill);
    case kHostNode:
      return InsertThunk(Substitute(node).host);
    case kChildNode:
      return log::GraphLaunch{{}, node->handle};
    case kEmptyNode:
      return log::Empty{};
    case kWaitNode:
      return log::EventWait{{}, node->handle};
    case kRecordNode:
      return log::EventRecord{{}, node->handle};
    case kAllocateNode:
      return node->allocation.AsWork();
    case kFreeNode:
      return log::FreeAsync{{}, node->handle};
  }
  if (backend::IsVirtual()) Unmodelled("of this type");
  CurrentCall().Unmodelled("of this type");
  return log::Empty{};  // Which keeps its edges.
}

void DefineNodes() {
  DefineNode("hipGraphAddKernelNode", "hipGraphKernelNodeSetParams",
             "hipGraphExecKernelNodeSetParams",
             [](const KernelParameters* kernel) -> Work { return KernelOf(Given(kernel)); });
  DefineNode("hipGraphAddMemcpyNode", "hipGraphMemcpyNodeSetParams",
             "hipGraphExecMemcpyNodeSetParams",
             [](const Copy3D* copy) -> Work { return CopyOf(Given(copy)); });
  DefineNode("hipDrvGraphAddMemcpyNode", "hipDrvGraphMemcpyNodeSetParams",
             "hipDrvGraphExecMemcpyNodeSetParams",
             [](const void* copy) -> Work { return DriverCopyOf(copy); });
  DefineNode("hipGraphAddMemcpyNode1D", "hipGraphMemcpyNodeSetParams1D",
             "hipGraphExecMemcpyNodeSetParams1D",
             [](Address to, Address from, Size size, CopyKind kind) -> Work {
               return CopyOf(to, from, size, kind);
             });
  DefineNode("hipGraphAddMemcpyNodeToSymbol", "hipGraphMemcpyNodeSetParamsToSymbol",
             "hipGraphExecMemcpyNodeSetParamsToSymbol",
             [](const void* symbol, Address from, Size size, Size offset, CopyKind kind) -> Work {
               return CopyOf(AddressOf(symbol, offset, size), from, size, kind);
             });
  DefineNode("hipGraphAddMemcpyNodeFromSymbol", "hipGraphMemcpyNodeSetParamsFromSymbol",
             "hipGraphExecMemcpyNodeSetParamsFromSymbol",
             [](Address to, const void* symbol, Size size, Size offset, CopyKind kind) -> Work {
               return CopyOf(to, AddressOf(symbol, offset, size), size, kind);
             });
  DefineNode("hipGraphAddMemsetNode", "hipGraphMemsetNodeSetParams",
             "hipGraphExecMemsetNodeSetParams",
             [](const FillParameters* fill) -> Work { return FillOf(Given(fill)); });
  DefineNode("hipDrvGraphAddMemsetNode", "", "hipDrvGraphExecMemsetNodeSetParams",
             [](const void* fill) { return DriverFillOf(fill); });
  DefineNode("hipGraphAddHostNode", "hipGraphHostNodeSetParams", "hipGraphExecHostNodeSetParams",
             [](const HostParameters* host) -> Work { return InsertThunk(Substitute(host)); });
  DefineNode("hipGraphAddChildGraphNode", "", "hipGraphExecChildGraphNodeSetParams",
             [](Handle graph) -> Work { return log::GraphLaunch{{}, graph}; });
  DefineNode("hipGraphAddEventRecordNode", "hipGraphEventRecordNodeSetEvent",
             "hipGraphExecEventRecordNodeSetEvent",
             [](Handle event) -> Work { return log::EventRecord{{}, event}; });
  DefineNode("hipGraphAddEventWaitNode", "hipGraphEventWaitNodeSetEvent",
             "hipGraphExecEventWaitNodeSetEvent",
             [](Handle event) -> Work { return log::EventWait{{}, event}; });
  DefineNode("hipGraphAddNode", "hipGraphNodeSetParams", "hipGraphExecNodeSetParams",
             [](NodeParameters* node) { return AnyWorkOf(node); });

  DefineHandler("hipGraphAddEmptyNode",
                [](Handle* node, Handle graph, const Handle* after, Size count) {
                  Submit(Adding(node, graph, after, count), log::Empty{});
                });
  DefineHandler("hipGraphAddMemAllocNode", [](Handle* node, Handle graph, const Handle* after,
                                              Size count, AllocationParameters* allocation) {
    Submit(Adding(node, graph, after, count), Given(allocation).AsWork());
  });
  DefineHandler("hipGraphAddMemFreeNode hipDrvGraphAddMemFreeNode",
                [](Handle* node, Handle graph, const Handle* after, Size count, Address address) {
                  Submit(Adding(node, graph, after, count), log::FreeAsync{{}, address});
                });
  DefineHandler(
      "hipGraphAddBatchMemOpNode hipGraphAddExternalSemaphoresSignalNode "
      "hipGraphAddExternalSemaphoresWaitNode",
      [](Handle* node, Handle graph, const Handle* after, Size count, const void*) {
        Submit(Adding(node, graph, after, count), log::Empty{}, /*unmodelled=*/"");
      });
  DefineHandler("hipGraphHostNodeGetParams", [](Handle, HostParameters* host) {
    Forward();
    if (CurrentCall().outermost()) HostThunk::Remove(host->function, host->data);
  });
}

void BeginCapture(Handle stream, Handle graph, std::span<const Handle> after) {
  Forward();
  CountCaptures(1);
  int status = 0;
  std::uint64_t id = 0;
  const Handle* nodes = nullptr;
  Size count = 0;
  if (graph == 0) {
    Ask("hipStreamGetCaptureInfo_v2", stream, &status, &id, &graph, &nodes, &count);
  }
  Log(Capture{stream, graph, Capture::kBegin}, {probe::BytesOf(after)});
}

void DefineCapture() {
  DefineHandler("hipStreamBeginCapture",
                [](Handle stream, int) { BeginCapture(StreamOf(stream), 0, {}); });
  DefineHandler("hipStreamBeginCaptureToGraph",
                [](Handle stream, Handle graph, const Handle* after, const void*, Size count, int) {
                  BeginCapture(StreamOf(stream), graph, Nodes(after, count));
                });
  DefineHandler("hipStreamEndCapture", [](Handle stream, Handle* graph) {
    const int result = TryForward();
    if (result != kSuccess && result != kStreamCaptureInvalidated &&
        result != kStreamCaptureUnjoined)
      return;
    CountCaptures(-1);
    Log(Capture{StreamOf(stream), result == kSuccess && graph != nullptr ? *graph : 0,
                Capture::kEnd});
  });
  DefineHandler("hipStreamUpdateCaptureDependencies", [](Handle stream, const Handle* nodes,
                                                         Size count, unsigned replace) {
    // They may be the runtime's own list, which this call changes.
    const std::span<const Handle> given = Nodes(nodes, count);
    const std::vector<Handle> copy(given.begin(), given.end());
    Forward();
    const auto what = replace != 0 ? Capture::kSetDependencies : Capture::kAddDependencies;
    Log(Capture{StreamOf(stream), 0, what}, {probe::BytesOf(copy)});
  });
}

void Instantiate(Handle* exec, Handle graph, std::uint64_t flags) {
  Forward();
  Log(Graph{*exec, graph, 0, Graph::kInstantiate,
            static_cast<std::uint32_t>(flags & Graph::kAutoFree)});
}

// The program can come by a clone's nodes without asking which they are copies of.
void NameClonedNodes(Handle clone, Handle original) {
  Size count = 0;
  Ask("hipGraphGetNodes", original, static_cast<Handle*>(nullptr), &count);
  std::vector<Handle> nodes(count);
  if (count != 0) Ask("hipGraphGetNodes", original, nodes.data(), &count);
  for (const Handle node : nodes) {
    Handle copy = 0;
    Ask("hipGraphNodeFindInClone", &copy, node, clone);
    if (copy != 0) Log(Graph{clone, node, copy, Graph::kNameNode});
  }
}

template <Graph::What kWhat>
void Destroy(Handle handle) {
  Log(Graph{handle, 0, 0, kWhat});
  Forward();
}

template <bool kRemoved>
void DefineEdges(std::string_view name) {
  DefineHandler(name, [](Handle, const Handle* from, const Handle* to, Size count) {
    Forward();
    for (Size i = 0; i < count; ++i) Log(log::GraphEdge{from[i], to[i], {}, kRemoved});
  });
}

}  // namespace

void DefineGraphs() {
  DefineNodes();
  DefineCapture();
  DefineHandler("hipGraphCreate", [](Handle* graph) {
    Forward();
    Log(Graph{*graph});
  });
  DefineHandler("hipGraphDestroy", Destroy<Graph::kDestroy>);
  DefineHandler("hipGraphExecDestroy", Destroy<Graph::kDestroyExec>);
  DefineHandler("hipGraphDestroyNode", [](Handle node) {
    Forward();
    Log(Graph{0, 0, node, Graph::kRemoveNode});
  });
  DefineEdges<false>("hipGraphAddDependencies");
  DefineEdges<true>("hipGraphRemoveDependencies");
  DefineHandler("hipGraphClone", [](Handle* clone, Handle original) {
    Forward();
    Log(Graph{*clone, original, 0, Graph::kClone});
    NameClonedNodes(*clone, original);
  });
  DefineHandler("hipGraphNodeFindInClone", [](Handle* copy, Handle node, Handle clone) {
    Forward();
    Log(Graph{clone, node, *copy, Graph::kNameNode});
  });
  DefineHandler("hipGraphChildGraphNodeGetGraph", [](Handle node, Handle* graph) {
    Forward();
    Log(Graph{*graph, 0, node, Graph::kNameChild});
  });
  DefineHandler("hipGraphInstantiate",
                [](Handle* exec, Handle graph) { Instantiate(exec, graph, 0); });
  DefineHandler("hipGraphInstantiateWithFlags", Instantiate);
  DefineHandler("hipGraphInstantiateWithParams",
                [](Handle* exec, Handle graph, InstantiateParameters* how) {
                  Instantiate(exec, graph, Given(how).flags);
                });
  DefineHandler("hipGraphExecUpdate", [](Handle exec, Handle graph) {
    Forward();
    Log(Graph{exec, graph, 0, Graph::kUpdate});
  });
  DefineHandler("hipGraphNodeSetEnabled", [](Handle exec, Handle node, unsigned enabled) {
    Forward();
    Log(Graph{exec, 0, node, enabled != 0 ? Graph::kEnableNode : Graph::kDisableNode});
  });
  DefineHandler("hipGraphLaunch",
                [](Handle exec, Handle stream) { Submit(On(stream), log::GraphLaunch{{}, exec}); });
}

}  // namespace racecheck::api::hip
