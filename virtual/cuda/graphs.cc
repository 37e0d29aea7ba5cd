// Graphs, their nodes and their execs, under CUDA's names.
#include <algorithm>
#include <bit>
#include <string>
#include <utility>

#include "virtual/cuda/stand_in.h"
#include "virtual/device/conditions.h"

namespace racecheck::virtual_gpu {
namespace {

// Tells the decoder, as CUPTI would, which nodes the program may now know by new handles.
void AnnounceCopies(Handle graph) {
  for (const Handle handle : Find<Graph>(graph).nodes) {
    const Handle original = std::exchange(Find<Node>(handle).known_as, handle);
    CUpti_GraphData node = {.node = reinterpret_cast<CUgraphNode>(handle),
                            .originalNode = reinterpret_cast<CUgraphNode>(original)};
    const CUpti_ResourceData data = {.resourceDescriptor = &node};
    api::cuda::OnCallback(nullptr, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED,
                          &data);
  }
}

// The runtime's three entry points for one way of describing a copy.
template <auto kDescribe>
struct CopyNode;

template <typename... Parameters, cudaMemcpy3DParms (*kDescribe)(Parameters...)>
struct CopyNode<kDescribe> {
  static void Define(const std::string& suffix) {
    virtual_gpu::Define("cudaGraphAddMemcpyNode" + suffix, [](CUgraphNode* node, CUgraph graph,
                                                              const CUgraphNode* after, Size count,
                                                              Parameters... arguments) {
      const CUDA_MEMCPY3D copy = VolumeOf(kDescribe(arguments...));
      RACECHECK_DRIVER(cuGraphAddMemcpyNode)(node, graph, after, count, &copy, nullptr);
    });
    virtual_gpu::Define("cudaGraphMemcpyNodeSetParams" + suffix,
                        [](CUgraphNode node, Parameters... arguments) {
                          const CUDA_MEMCPY3D copy = VolumeOf(kDescribe(arguments...));
                          RACECHECK_DRIVER(cuGraphMemcpyNodeSetParams)(node, &copy);
                        });
    virtual_gpu::Define("cudaGraphExecMemcpyNodeSetParams" + suffix,
                        [](CUgraphExec exec, CUgraphNode node, Parameters... arguments) {
                          const CUDA_MEMCPY3D copy = VolumeOf(kDescribe(arguments...));
                          RACECHECK_DRIVER(cuGraphExecMemcpyNodeSetParams)(exec, node, &copy,
                                                                           nullptr);
                        });
  }
};

cudaMemcpy3DParms AsGiven(const cudaMemcpy3DParms* copy) { return Given(copy); }

// Only a copy is laid out differently for the driver. The result lasts until the next call.
CUgraphNodeParams* ForDriver(cudaGraphNodeParams* node) {
  static constinit CUgraphNodeParams copy = {CU_GRAPH_NODE_TYPE_MEMCPY};
  if (Given(node).type != cudaGraphNodeTypeMemcpy)
    return reinterpret_cast<CUgraphNodeParams*>(node);
  copy.memcpy = {.copyParams = VolumeOf(node->memcpy.copyParams)};
  return &copy;
}

void AddAny(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, const CUgraphEdgeData* data,
            Size count, cudaGraphNodeParams* any) {
  RACECHECK_DRIVER(cuGraphAddNode_v2)(node, graph, after, data, count, ForDriver(any));
}

// As in CUDA, the runtime does not know the kernels of cuBLAS and NCCL.
api::KernelWork& KernelIn(Handle node) {
  const Work& work = Find<Node>(node).work;
  Require(TypeOf(work) != NodeType::kKernel || std::holds_alternative<api::KernelWork>(work),
          kInvalidDeviceFunction);
  return WorkOf<api::KernelWork>(node);
}

void GetKernelNode(Handle node, cudaKernelNodeParams* parameters) {
  const api::KernelWork& work = KernelIn(node);
  const auto& [grid, block] = std::pair(work.record.grid, work.record.block);
  Given(parameters) = {At(Word(work.function)),
                       {grid[0], grid[1], grid[2]},
                       {block[0], block[1], block[2]},
                       work.record.shared_bytes,
                       work.arguments};
}

void SetKernelAttribute(Handle node, CUlaunchAttributeID id, const CUlaunchAttributeValue* value) {
  // These three are for launches only: in a graph, edges say the same.
  Require(id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
          id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT &&
          id != CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT);
  api::KernelWork launch = KernelIn(node);
  api::cuda::ApplyAttribute(id, Given(value), launch.record);
  CheckLaunch(launch);
  KernelIn(node) = launch;
  Find<Node>(node).attributes[id] = std::bit_cast<Attributes::mapped_type>(*value);
  CurrentDriverCall().Ask({{0, node, log::Target::kSetNode}}, launch);
}

void GetCopyNode(Handle node, cudaMemcpy3DParms* parameters) {
  const api::CopyWork& work = WorkOf<api::CopyWork>(node);
  const log::Copy& copy = work.record;
  const auto pointer = [&](const log::Pitched& side) {
    const Size rows = side.row_bytes != 0 ? side.slice_bytes / side.row_bytes : 0;
    return cudaPitchedPtr{At(side.address), std::max(side.row_bytes, copy.width_bytes),
                          copy.width_bytes, std::max(rows, copy.height)};
  };
  Given(parameters) = {.srcPtr = pointer(copy.from),
                       .dstPtr = pointer(copy.to),
                       .extent = {copy.width_bytes, copy.height, copy.depth},
                       .kind = static_cast<cudaMemcpyKind>(work.kind)};
}

void GetFillNode(Handle node, cudaMemsetParams* parameters) {
  const log::Fill& fill = WorkOf<log::Fill>(node);
  Given(parameters) = {At(fill.to.address),
                       fill.to.row_bytes,
                       fill.value,
                       fill.element_bytes,
                       fill.width_bytes / fill.element_bytes,
                       fill.height};
}

void DefineNodes() {
  // The runtime's structs for these are the driver's first.
  for (const char* call : {"AddKernelNode",
                           "KernelNodeSetParams",
                           "ExecKernelNodeSetParams",
                           "AddMemsetNode",
                           "MemsetNodeSetParams",
                           "ExecMemsetNodeSetParams",
                           "AddHostNode",
                           "HostNodeSetParams",
                           "ExecHostNodeSetParams",
                           "AddEventRecordNode",
                           "EventRecordNodeSetEvent",
                           "ExecEventRecordNodeSetEvent",
                           "AddEventWaitNode",
                           "EventWaitNodeSetEvent",
                           "ExecEventWaitNodeSetEvent",
                           "AddChildGraphNode",
                           "ExecChildGraphNodeSetParams",
                           "AddEmptyNode",
                           "AddMemAllocNode",
                           "AddMemFreeNode"}) {
    DefineSameWork(std::string("cuGraph") + call + " cudaGraph" + call);
  }
  CopyNode<AsGiven>::Define("");
  CopyNode<Linear>::Define("1D");
  CopyNode<ToSymbol>::Define("ToSymbol");
  CopyNode<FromSymbol>::Define("FromSymbol");
  Define("cudaGraphAddNode cudaGraphAddNode_v2", AddAny);
  Define("cudaGraphAddNode@12",
         [](CUgraphNode* node, CUgraph graph, const CUgraphNode* after, Size count,
            cudaGraphNodeParams* any) { AddAny(node, graph, after, nullptr, count, any); });
  Define("cudaGraphNodeSetParams", [](CUgraphNode node, cudaGraphNodeParams* any) {
    RACECHECK_DRIVER(cuGraphNodeSetParams)(node, ForDriver(any));
  });
  Define("cudaGraphExecNodeSetParams",
         [](CUgraphExec exec, CUgraphNode node, cudaGraphNodeParams* any) {
           RACECHECK_DRIVER(cuGraphExecNodeSetParams)(exec, node, ForDriver(any));
         });
  Define("cuGraphKernelNodeSetAttribute cudaGraphKernelNodeSetAttribute", SetKernelAttribute);
  Define("cudaGraphConditionalHandleCreate", CreateCondition);
  Define("cuGraphConditionalHandleCreate",
         [](Handle* handle, Handle graph, Handle /*context*/, unsigned value, unsigned flags) {
           CreateCondition(handle, graph, value, flags);
         });
}

void DefineNodeQueries() {
  Define("cuGraphNodeGetType cudaGraphNodeGetType",
         [](Handle node, NodeType* type) { Given(type) = TypeOf(Find<Node>(node).work); });
  Define("cudaGraphNodeGetContainingGraph",
         [](Handle node, Handle* graph) { Given(graph) = Find<Node>(node).graph; });
  Define("cuGraphKernelNodeGetParams cudaGraphKernelNodeGetParams", GetKernelNode);
  Define("cuGraphKernelNodeGetParams_v2", [](Handle node, CUDA_KERNEL_NODE_PARAMS_v2* parameters) {
    Given(parameters) = {};
    GetKernelNode(node, reinterpret_cast<cudaKernelNodeParams*>(parameters));
  });
  Define("cuGraphKernelNodeGetAttribute cudaGraphKernelNodeGetAttribute",
         [](Handle node, int id, Attributes::mapped_type* value) {
           KernelIn(node);
           Given(value) = Find<Node>(node).attributes[id];
         });
  Define("cudaGraphMemcpyNodeGetParams", GetCopyNode);
  Define("cuGraphMemsetNodeGetParams cudaGraphMemsetNodeGetParams", GetFillNode);
  Define("cuGraphHostNodeGetParams cudaGraphHostNodeGetParams",
         [](Handle node, cudaHostNodeParams* host) {
           Given(host) = {WorkOf<api::HostWork>(node).function, WorkOf<api::HostWork>(node).data};
         });
  Define("cuGraphChildGraphNodeGetGraph cudaGraphChildGraphNodeGetGraph",
         [](Handle node, Handle* graph) {
           GetChildGraph(node, graph);
           AnnounceCopies(*graph);
         });
  Define("cuGraphEventRecordNodeGetEvent cudaGraphEventRecordNodeGetEvent",
         GetEventOfNode<log::EventRecord>);
  Define("cuGraphEventWaitNodeGetEvent cudaGraphEventWaitNodeGetEvent",
         GetEventOfNode<log::EventWait>);
  Define("cuGraphMemAllocNodeGetParams cudaGraphMemAllocNodeGetParams", GetAllocationNode);
  Define("cuGraphMemFreeNodeGetParams cudaGraphMemFreeNodeGetParams", GetFreeNode);
}

void DefineEdges() {
  Define("cuGraphGetEdges_v2 cudaGraphGetEdges cudaGraphGetEdges_v2", GetEdges);
  Define("cuGraphGetEdges cudaGraphGetEdges@12", EdgesWithoutData<GetEdges, Size*>);
  Define(
      "cuGraphNodeGetDependencies_v2 cudaGraphNodeGetDependencies cudaGraphNodeGetDependencies_v2",
      GetDependencies);
  Define("cuGraphNodeGetDependencies cudaGraphNodeGetDependencies@12",
         WithoutData<GetDependencies>);
  Define(
      "cuGraphNodeGetDependentNodes_v2 cudaGraphNodeGetDependentNodes "
      "cudaGraphNodeGetDependentNodes_v2",
      GetDependents);
  Define("cuGraphNodeGetDependentNodes cudaGraphNodeGetDependentNodes@12",
         WithoutData<GetDependents>);
  Define("cuGraphAddDependencies_v2 cudaGraphAddDependencies cudaGraphAddDependencies_v2",
         AddEdges);
  Define("cuGraphAddDependencies cudaGraphAddDependencies@12", EdgesWithoutData<AddEdges>);
  Define("cuGraphRemoveDependencies_v2 cudaGraphRemoveDependencies cudaGraphRemoveDependencies_v2",
         RemoveEdges);
  Define("cuGraphRemoveDependencies cudaGraphRemoveDependencies@12", EdgesWithoutData<RemoveEdges>);
}

void DefineExecs() {
  Define("cuGraphInstantiateWithFlags cudaGraphInstantiate cudaGraphInstantiateWithFlags",
         Instantiate);
  Define("cuGraphInstantiate cuGraphInstantiate_v2",
         [](Handle* exec, Handle graph) { Instantiate(exec, graph, 0); });
  Define("cuGraphInstantiateWithParams cudaGraphInstantiateWithParams",
         [](Handle* exec, Handle graph, cudaGraphInstantiateParams* how) {
           Given(how).errNode_out = nullptr;
           how->result_out = cudaGraphInstantiateError;
           Instantiate(exec, graph, how->flags);
           how->result_out = cudaGraphInstantiateSuccess;
         });
  Define("cuGraphExecGetFlags cudaGraphExecGetFlags", [](Handle exec, std::uint64_t* flags) {
    Given(flags) = Find<Exec>(exec).flags & ~std::uint64_t{cudaGraphInstantiateFlagUpload};
  });
  Define("cuGraphExecDestroy cudaGraphExecDestroy", DestroyExec);
  Define("cuGraphUpload cudaGraphUpload", UploadExec);
  DefineSameWork("cuGraphLaunch cudaGraphLaunch");
  Define("cuGraphExecUpdate_v2 cudaGraphExecUpdate", UpdateExec);
  Define("cuGraphExecUpdate", UpdateExecInParts);
  Define("cuGraphNodeSetEnabled cudaGraphNodeSetEnabled", SetNodeEnabled);
  Define("cuGraphNodeGetEnabled cudaGraphNodeGetEnabled", GetNodeEnabled);
}

}  // namespace

void DefineGraphs() {
  Define("cuGraphCreate cudaGraphCreate", CreateGraph);
  Define("cuGraphDestroy cudaGraphDestroy", DestroyGraph);
  Define("cuGraphClone cudaGraphClone", [](Handle* clone, Handle original) {
    CloneGraph(clone, original);
    AnnounceCopies(*clone);
  });
  Define("cuGraphNodeFindInClone cudaGraphNodeFindInClone", FindInClone);
  Define("cuGraphDestroyNode cudaGraphDestroyNode", DestroyNode);
  Define("cuGraphDebugDotPrint cudaGraphDebugDotPrint", PrintGraph);
  Define("cuGraphGetNodes cudaGraphGetNodes", GetNodes);
  Define("cuGraphGetRootNodes cudaGraphGetRootNodes", GetRootNodes);
  Define("cuUserObjectCreate cudaUserObjectCreate", CreateUserObject);
  Define("cuUserObjectRetain cudaUserObjectRetain", RetainUserObject);
  Define("cuUserObjectRelease cudaUserObjectRelease", ReleaseUserObject);
  Define("cuGraphRetainUserObject cudaGraphRetainUserObject", RetainInGraph);
  Define("cuGraphReleaseUserObject cudaGraphReleaseUserObject", ReleaseInGraph);
  DefineNodes();
  DefineNodeQueries();
  DefineEdges();
  DefineExecs();
}

}  // namespace racecheck::virtual_gpu
