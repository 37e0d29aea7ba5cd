// Graphs, their nodes and their execs, under HIP's names.
#include <algorithm>
#include <utility>

#include "virtual/hip/stand_in.h"

namespace racecheck::virtual_gpu {
namespace {

// Version 5 counts from 1. A stream's value is of no type that version 6 has.
void GetType(Handle node, int* type) {
  const NodeType found = TypeOf(Find<Node>(node).work);
  Given(type) = static_cast<int>(found == NodeType::kStreamValue ? NodeType::kEmpty : found);
  if (hip::Major() == 5) ++*type;
}

void GetKernelNode(Handle node, hip::KernelParameters* parameters) {
  const api::KernelWork& launch = WorkOf<api::KernelWork>(node);
  const auto& [grid, block] = std::pair(launch.record.grid, launch.record.block);
  Given(parameters) = {
      {block[0], block[1], block[2]}, nullptr,          launch.function,
      {grid[0], grid[1], grid[2]},    launch.arguments, launch.record.shared_bytes};
}

void GetCopyNode(Handle node, hip::Copy3D* parameters) {
  const log::Copy& copy = WorkOf<api::CopyWork>(node).record;
  const auto side_of = [](const log::Pitched& side) {
    const Size rows =
        side.row_bytes == 0 ? 1 : std::max<Size>(1, side.slice_bytes / side.row_bytes);
    return hip::Copy3D::Side{0, {}, {side.address, side.row_bytes, side.row_bytes, rows}};
  };
  Given(parameters) = {side_of(copy.from),
                       side_of(copy.to),
                       {copy.width_bytes, copy.height, copy.depth},
                       WorkOf<api::CopyWork>(node).kind};
}

void GetFillNode(Handle node, hip::FillParameters* parameters) {
  const log::Fill& fill = WorkOf<log::Fill>(node);
  Given(parameters) = {fill.to.address, fill.element_bytes,
                       fill.height,     fill.to.row_bytes,
                       fill.value,      fill.width_bytes / fill.element_bytes};
}

void DefineNodes() {
  Define("hipGraphNodeGetType", GetType);
  Define("hipGraphKernelNodeGetParams", GetKernelNode);
  Define("hipGraphHostNodeGetParams", [](Handle node, hip::HostParameters* host) {
    Given(host) = {WorkOf<api::HostWork>(node).function, WorkOf<api::HostWork>(node).data};
  });
  Define("hipGraphMemcpyNodeGetParams", GetCopyNode);
  Define("hipGraphMemsetNodeGetParams", GetFillNode);
  Define("hipGraphMemAllocNodeGetParams", GetAllocationNode);
  Define("hipGraphMemFreeNodeGetParams", GetFreeNode);
  Define("hipGraphChildGraphNodeGetGraph", GetChildGraph);
  Define("hipGraphEventRecordNodeGetEvent", GetEventOfNode<log::EventRecord>);
  Define("hipGraphEventWaitNodeGetEvent", GetEventOfNode<log::EventWait>);
  Define("hipGraphKernelNodeSetAttribute", [](Handle node) { WorkOf<api::KernelWork>(node); });
  Define("hipGraphDestroyNode", DestroyNode);
}

}  // namespace

void DefineGraphs() {
  DefineNodes();
  Define("hipGraphCreate", CreateGraph);
  Define("hipGraphDestroy", DestroyGraph);
  Define("hipGraphClone", CloneGraph);
  Define("hipGraphNodeFindInClone", FindInClone);
  Define("hipGraphGetNodes", GetNodes);
  Define("hipGraphGetRootNodes", GetRootNodes);
  Define("hipGraphGetEdges", EdgesWithoutData<GetEdges, Size*>);
  Define("hipGraphNodeGetDependencies", WithoutData<GetDependencies>);
  Define("hipGraphNodeGetDependentNodes", WithoutData<GetDependents>);
  Define("hipGraphAddDependencies", EdgesWithoutData<AddEdges>);
  Define("hipGraphRemoveDependencies", EdgesWithoutData<RemoveEdges>);

  Define("hipGraphInstantiate", [](Handle* exec, Handle graph) { Instantiate(exec, graph, 0); });
  Define("hipGraphInstantiateWithFlags", Instantiate);
  Define("hipGraphInstantiateWithParams",
         [](Handle* exec, Handle graph, hip::InstantiateParameters* how) {
           Instantiate(exec, graph, how->flags);
           how->result = 0;
         });
  Define("hipGraphExecDestroy", DestroyExec);
  Define("hipGraphExecUpdate", UpdateExecInParts);
  Define("hipGraphUpload", UploadExec);
  Define("hipGraphNodeSetEnabled", SetNodeEnabled);
  Define("hipGraphNodeGetEnabled", GetNodeEnabled);
  Define("hipDeviceGraphMemTrim", [](int device) { FindDevice(device); });
}

}  // namespace racecheck::virtual_gpu
