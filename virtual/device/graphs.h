// Graphs, their nodes, and their execs. An exec is a private copy of its graph. See objects.h.
#pragma once

#include <memory>
#include <vector>

#include "virtual/device/streams.h"

namespace racecheck::virtual_gpu {

using api::EdgeData;
using api::Work;

// As CUDA and HIP from version 6 number them.
enum class NodeType : int {
  kKernel,
  kCopy,
  kFill,
  kHost,
  kChild,
  kEmpty,
  kWait,
  kRecord,
  kAllocate = 10,
  kFree,
  kStreamValue,
  kConditional,
};

struct Node {
  Handle handle = 0;
  Handle graph = 0;
  Handle original = 0;  // In a copy of a graph, the node that this one was made from.
  Handle known_as = 0;  // The last node in its line of copies that the program was shown.
  Work work;
  std::vector<Handle> children;  // Its own copy of a child graph, or a conditional's bodies.
  std::vector<Edge> dependencies;
  std::vector<Executor::Step> epilogues;  // What frameworks/substitutes.h runs after its work.
  log::Turn turn = NextParty().call;      // Of the call that set its work.
  bool enabled = true;
  Attributes attributes;
};

struct UserObject;

struct Graph {
  Handle handle = 0;
  bool owned = false;         // By a node, a capture or an exec, so the program may not destroy it.
  std::vector<Handle> nodes;  // In order of creation.
  std::vector<std::shared_ptr<UserObject>> objects;
};

struct Exec {
  Handle handle = 0;
  Handle graph = 0;
  std::uint64_t flags = 0;
  std::map<Handle, Handle> copies;  // Of its nodes, by original.
  Frontier pending;                 // Its launches run one after another.
};

// As CUgraphExecUpdateResultInfo.
struct UpdateResult {
  enum Code : int { kUpdated, kError, kTopologyChanged, kTypeChanged, kParametersChanged = 5 };

  Code code = kUpdated;
  Handle node = 0;
  Handle from_node = 0;
};

// graphs.cc.
NodeType TypeOf(const Work& work);
Graph& CopyGraph(const Graph& graph, bool owned);
// Destroys it, whoever owns it.
void DropGraph(Handle graph);
// Checks that the nodes are distinct and in `graph`. `data` may be null.
std::vector<Edge> EdgesFrom(const Graph& graph, const Handle* nodes, const EdgeData* data,
                            Size count);
// Both make `work` keep what it borrows.
Node& AddNode(Graph& graph, Work& work, std::vector<Edge> dependencies);
void SetWork(Node& node, Work& work);

template <typename Kind>
Kind& WorkOf(Handle node) {
  return Given(std::get_if<Kind>(&Find<Node>(node).work));
}

void CreateGraph(Handle* graph, unsigned flags);
void DestroyGraph(Handle graph);
void CloneGraph(Handle* clone, Handle original);
void FindInClone(Handle* found, Handle original, Handle clone);
void DestroyNode(Handle node);
void GetNodes(Handle graph, Handle* nodes, Size* count);
void GetRootNodes(Handle graph, Handle* nodes, Size* count);
void GetEdges(Handle graph, Handle* from, Handle* to, EdgeData* data, Size* count);
void GetDependencies(Handle node, Handle* nodes, EdgeData* data, Size* count);
void GetDependents(Handle node, Handle* nodes, EdgeData* data, Size* count);
void AddEdges(Handle graph, const Handle* from, const Handle* to, const EdgeData* data, Size count);
void RemoveEdges(Handle graph, const Handle* from, const Handle* to, const EdgeData* data,
                 Size count);
void PrintGraph(Handle graph, const char* path);
void GetChildGraph(Handle node, Handle* graph);
void GetAllocationNode(Handle node, api::AllocationParameters* parameters);
void GetFreeNode(Handle node, Address* address);

template <typename Kind>
void GetEventOfNode(Handle node, Handle* event) {
  Given(event) = WorkOf<Kind>(node).event;
}

// The older forms, in which all edges are full.
template <auto kGet>
void WithoutData(Handle node, Handle* nodes, Size* count) {
  kGet(node, nodes, nullptr, count);
}

template <auto kUse, typename Count = Size>
void EdgesWithoutData(Handle graph, Handle* from, Handle* to, Count count) {
  kUse(graph, from, to, nullptr, count);
}

// user_objects.cc.
void CreateUserObject(Handle* object, void* pointer, api::HostFunction destroy, unsigned count);
void RetainUserObject(Handle object, unsigned count);
void ReleaseUserObject(Handle object, unsigned count);
void RetainInGraph(Handle graph, Handle object, unsigned count, unsigned moves);
void ReleaseInGraph(Handle graph, Handle object, unsigned count);

// execs.cc.
// The nodes, each after those that it depends on. Those on or after a cycle are left out.
std::vector<const Node*> Sorted(const Graph& graph);
// The exec's own copy of `node`.
Node& NodeOfExec(Handle exec, Handle node);

void Instantiate(Handle* exec, Handle graph, std::uint64_t flags);
void DestroyExec(Handle exec);
void UpdateExec(Handle exec, Handle graph, UpdateResult* result);
void UpdateExecInParts(Handle exec, Handle graph, Handle* node, int* code);
void UploadExec(Handle exec, Handle stream);
void SetNodeEnabled(Handle exec, Handle node, unsigned enabled);
void GetNodeEnabled(Handle exec, Handle node, unsigned* enabled);

}  // namespace racecheck::virtual_gpu
