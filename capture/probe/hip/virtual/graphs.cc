// Virtual graphs. An exec is a clone that the program cannot reach, and it runs its nodes in turn.
#include <algorithm>
#include <utility>

#include "capture/probe/hip/virtual/state.h"

namespace racecheck::hip::model {
namespace {

// A kernel's arguments, which a node must keep to give them back.
struct Arguments {
  std::vector<std::string> values;
  std::vector<void*> pointers;
};

struct Node {
  Handle graph = 0;
  Work work;
  std::vector<Handle> dependencies;
  std::shared_ptr<Arguments> arguments;
  bool enabled = true;
};

struct Graph {
  std::vector<Handle> nodes;
  std::map<Handle, Handle> copies;  // In a clone: its nodes by their originals.
};

struct Exec {
  Handle graph = 0;
};

void Destroy(Handle graph);
Handle Clone(Handle original);

void DestroyChild(const Node& node) {
  if (const auto* child = std::get_if<log::GraphLaunch>(&node.work)) Destroy(child->graph);
}

void Destroy(Handle graph) {
  for (const Handle node : Find<Graph>(graph).nodes) {
    DestroyChild(Find<Node>(node));
    Live<Node>().erase(node);
  }
  Live<Graph>().erase(graph);
}

// Gives the node its own copy of all that the work refers to.
void Assign(Node& node, Work work) {
  std::shared_ptr<Arguments> arguments;
  if (auto* child = std::get_if<log::GraphLaunch>(&work)) {
    child->graph = Clone(child->graph);
  } else if (const auto* allocate = std::get_if<AllocateWork>(&work)) {
    KeepForGraph(allocate->record.address);
  } else if (auto* kernel = std::get_if<KernelWork>(&work)) {
    arguments = std::make_shared<Arguments>();
    void** given = kernel->parameters.arguments;
    if (const auto parameters = probe::ParametersOf(kernel->kernel);
        parameters && given != nullptr) {
      for (const image::Parameter& parameter : *parameters) {
        arguments->values.emplace_back(static_cast<const char*>(*given++), parameter.size);
      }
    }
    for (std::string& value : arguments->values) arguments->pointers.push_back(value.data());
    kernel->parameters.arguments = arguments->pointers.data();
    kernel->parameters.extra = nullptr;
  }
  DestroyChild(node);
  node.work = work;
  node.arguments = std::move(arguments);
}

Handle Clone(Handle original) {
  const std::vector<Handle>& nodes = Find<Graph>(original).nodes;
  const Handle handle = NewGraph();
  Graph& clone = Find<Graph>(handle);
  for (const Handle node : nodes) clone.copies[node] = AddNode(handle, Find<Node>(node).work, {});
  for (const auto& [node, copy] : clone.copies) {
    for (const Handle earlier : Find<Node>(node).dependencies) {
      Find<Node>(copy).dependencies.push_back(clone.copies.at(earlier));
    }
  }
  return handle;
}

// Each node after its dependencies. It fails on a cycle.
std::vector<Handle> InOrder(Handle graph) {
  std::map<Handle, Size> awaited;
  std::multimap<Handle, Handle> dependents;
  std::vector<Handle> order;
  for (const Handle node : Find<Graph>(graph).nodes) {
    const std::vector<Handle>& dependencies = Find<Node>(node).dependencies;
    awaited[node] = dependencies.size();
    if (dependencies.empty()) order.push_back(node);
    for (const Handle earlier : dependencies) dependents.emplace(earlier, node);
  }
  for (Size i = 0; i < order.size(); ++i) {
    for (auto [edge, end] = dependents.equal_range(order[i]); edge != end; ++edge) {
      if (--awaited[edge->second] == 0) order.push_back(edge->second);
    }
  }
  Require(order.size() == awaited.size());
  return order;
}

Node& NodeOfExec(Handle exec, Handle node) {
  const auto& copies = Find<Graph>(GraphOfExec(exec)).copies;
  Require(copies.contains(node));
  return Find<Node>(copies.at(node));
}

// Nodes are paired in the order in which they were added.
void Update(Handle exec, Handle graph, Handle* failed_node, int* result) {
  enum : int { kUpdated = 0, kTopologyChanged = 2, kTypeChanged = 3 };
  const std::vector<Handle>& old_nodes = Find<Graph>(GraphOfExec(exec)).nodes;
  const std::vector<Handle>& new_nodes = Find<Graph>(graph).nodes;
  const auto require = [&](bool condition, int reason, Handle node) {
    if (failed_node != nullptr) *failed_node = condition ? 0 : node;
    if (result != nullptr) *result = condition ? kUpdated : reason;
    Require(condition, kGraphExecUpdateFailure);
  };
  require(old_nodes.size() == new_nodes.size(), kTopologyChanged, 0);
  std::map<Handle, Handle> paired;
  for (Size i = 0; i < new_nodes.size(); ++i) paired[new_nodes[i]] = old_nodes[i];
  for (const auto& [given, held] : paired) {
    require(Find<Node>(given).work.index() == Find<Node>(held).work.index(), kTypeChanged, given);
    require(std::ranges::equal(Find<Node>(given).dependencies, Find<Node>(held).dependencies, {},
                               [&](Handle node) { return paired.at(node); }),
            kTopologyChanged, given);
  }
  for (const auto& [given, held] : paired) Assign(Find<Node>(held), Find<Node>(given).work);
}

void WriteList(const std::vector<Handle>& nodes, Handle* out, Size* count) {
  if (out != nullptr) {
    for (Size i = 0; i < Given(count); ++i) out[i] = i < nodes.size() ? nodes[i] : 0;
  }
  Given(count) = out == nullptr ? nodes.size() : std::min(*count, nodes.size());
}

template <typename Predicate>
std::vector<Handle> NodesWhere(Handle graph, Predicate predicate) {
  std::vector<Handle> nodes = Find<Graph>(graph).nodes;
  std::erase_if(nodes, [&](Handle node) { return !predicate(Find<Node>(node)); });
  return nodes;
}

template <typename Part>
Part& PartOf(Handle node) {
  return Given(std::get_if<Part>(&Find<Node>(node).work));
}

int TypeOf(const Work& work) {
  // In the order of Work's alternatives. A stream's value is of no type that version 6 has.
  constexpr NodeType kTypes[] = {kKernelNode, kCopyNode,   kHostNode, kAllocateNode,
                                 kFillNode,   kRecordNode, kWaitNode, kFreeNode,
                                 kEmptyNode,  kChildNode,  kEmptyNode};
  static_assert(std::size(kTypes) == std::variant_size_v<Work>);
  return kTypes[work.index()] + (Major() == 5 ? 1 : 0);
}

void ModelStructure() {
  Model("hipGraphGetNodes", [](Handle graph, Handle* out, Size* count) {
    WriteList(Find<Graph>(graph).nodes, out, count);
  });
  Model("hipGraphGetRootNodes", [](Handle graph, Handle* out, Size* count) {
    WriteList(NodesWhere(graph, [](const Node& node) { return node.dependencies.empty(); }), out,
              count);
  });
  Model("hipGraphNodeGetDependencies", [](Handle node, Handle* out, Size* count) {
    WriteList(Find<Node>(node).dependencies, out, count);
  });
  Model("hipGraphNodeGetDependentNodes", [](Handle node, Handle* out, Size* count) {
    const auto depends = [&](const Node& other) {
      return std::ranges::count(other.dependencies, node) != 0;
    };
    WriteList(NodesWhere(Find<Node>(node).graph, depends), out, count);
  });
  Model("hipGraphGetEdges", [](Handle graph, Handle* from, Handle* to, Size* count) {
    std::vector<Handle> sources, targets;
    for (const Handle node : Find<Graph>(graph).nodes) {
      for (const Handle earlier : Find<Node>(node).dependencies)
        sources.push_back(earlier), targets.push_back(node);
    }
    Size room = Given(count);
    WriteList(sources, from, &room);
    WriteList(targets, to, count);
  });
  Model("hipGraphAddDependencies",
        [](Handle graph, const Handle* from, const Handle* to, Size count) {
          for (Size i = 0; i < count; ++i) {
            Node& node = Find<Node>((&Given(to))[i]);
            Require(node.graph == graph && Find<Node>((&Given(from))[i]).graph == graph &&
                    from[i] != to[i]);
            Require(std::ranges::count(node.dependencies, from[i]) == 0);
            node.dependencies.push_back(from[i]);
          }
        });
  Model("hipGraphRemoveDependencies", [](Handle, const Handle* from, const Handle* to, Size count) {
    for (Size i = 0; i < count; ++i) {
      Require(std::erase(Find<Node>((&Given(to))[i]).dependencies, (&Given(from))[i]) != 0);
    }
  });
  Model("hipGraphDestroyNode", [](Handle node) {
    std::vector<Handle>& nodes = Find<Graph>(Find<Node>(node).graph).nodes;
    std::erase(nodes, node);
    for (const Handle other : nodes) std::erase(Find<Node>(other).dependencies, node);
    DestroyChild(Find<Node>(node));
    Live<Node>().erase(node);
  });
}

void ModelNodeQueries() {
  Model("hipGraphNodeGetType",
        [](Handle node, int* type) { Given(type) = TypeOf(Find<Node>(node).work); });
  Model("hipGraphKernelNodeGetParams", [](Handle node, KernelParameters* out) {
    Given(out) = PartOf<KernelWork>(node).parameters;
  });
  Model("hipGraphHostNodeGetParams", [](Handle node, HostParameters* out) {
    Given(out) = {PartOf<HostWork>(node).function, PartOf<HostWork>(node).data};
  });
  Model("hipGraphMemcpyNodeGetParams", [](Handle node, Copy3D* out) {
    const auto& [copy, kind] = PartOf<CopyWork>(node);
    const auto side_of = [](const log::Pitched& side) {
      const Size rows =
          side.row_bytes == 0 ? 1 : std::max<Size>(1, side.slice_bytes / side.row_bytes);
      return Copy3D::Side{0, {}, {side.address, side.row_bytes, side.row_bytes, rows}};
    };
    Given(out) = {
        side_of(copy.from), side_of(copy.to), {copy.width_bytes, copy.height, copy.depth}, kind};
  });
  Model("hipGraphMemsetNodeGetParams", [](Handle node, FillParameters* out) {
    const log::Fill& fill = PartOf<log::Fill>(node);
    Given(out) = {fill.to.address,   fill.element_bytes, fill.height,
                  fill.to.row_bytes, fill.value,         fill.width_bytes / fill.element_bytes};
  });
  Model("hipGraphMemAllocNodeGetParams", [](Handle node, AllocationParameters* out) {
    const log::AllocateAsync& allocation = PartOf<AllocateWork>(node).record;
    Given(out) = {.size = allocation.size, .address = allocation.address};
  });
  Model("hipGraphMemFreeNodeGetParams",
        [](Handle node, Address* out) { Given(out) = PartOf<log::FreeAsync>(node).address; });
  Model("hipGraphChildGraphNodeGetGraph",
        [](Handle node, Handle* out) { Given(out) = PartOf<log::GraphLaunch>(node).graph; });
  Model("hipGraphEventRecordNodeGetEvent",
        [](Handle node, Handle* out) { Given(out) = PartOf<log::EventRecord>(node).event; });
  Model("hipGraphEventWaitNodeGetEvent",
        [](Handle node, Handle* out) { Given(out) = PartOf<log::EventWait>(node).event; });
  Model("hipGraphKernelNodeSetAttribute", [](Handle node) { PartOf<KernelWork>(node); });
}

void Instantiate(Handle* exec, Handle graph) {
  InOrder(graph);
  Given(exec) = Add(Exec{Clone(graph)});
}

}  // namespace

Handle NewGraph() { return Add<Graph>(); }
Handle GraphOfExec(Handle exec) { return Find<Exec>(exec).graph; }

Handle AddNode(Handle graph, const Work& work, std::span<const Handle> dependencies) {
  Find<Graph>(graph);
  for (const Handle earlier : dependencies) Require(Find<Node>(earlier).graph == graph);
  Node node{graph, log::Empty{}, {dependencies.begin(), dependencies.end()}};
  Assign(node, work);
  return Find<Graph>(graph).nodes.emplace_back(Add(std::move(node)));
}

void SetNode(const log::Target& target, const Work& work) {
  Node& node = target.how == log::Target::kSetNode ? Find<Node>(target.node)
                                                   : NodeOfExec(target.handle, target.node);
  Require(node.work.index() == work.index());
  Assign(node, work);
}

bool Precede(const std::vector<Handle>& nodes, const std::vector<Handle>& later) {
  std::set<Handle> reached;
  for (std::vector<Handle> stack = later; !stack.empty();) {
    const Handle node = stack.back();
    stack.pop_back();
    if (!reached.insert(node).second) continue;
    const std::vector<Handle>& earlier = Find<Node>(node).dependencies;
    stack.insert(stack.end(), earlier.begin(), earlier.end());
  }
  return std::ranges::all_of(nodes, [&](Handle node) { return reached.contains(node); });
}

void RunGraph(Handle graph, Stream& stream) {
  for (const Handle handle : InOrder(graph)) {
    if (const Node& node = Find<Node>(handle); node.enabled) Run(stream, node.work, true);
  }
}

void ModelGraphs() {
  Model("hipGraphCreate", [](Handle* graph) { Given(graph) = NewGraph(); });
  Model("hipGraphDestroy", [](Handle graph) { Destroy(graph); });
  Model("hipGraphClone", [](Handle* clone, Handle graph) { Given(clone) = Clone(graph); });
  Model("hipGraphNodeFindInClone", [](Handle* copy, Handle node, Handle clone) {
    Require(Find<Graph>(clone).copies.contains(node));
    Given(copy) = Find<Graph>(clone).copies.at(node);
  });
  Model("hipGraphInstantiate hipGraphInstantiateWithFlags",
        [](Handle* exec, Handle graph) { Instantiate(exec, graph); });
  Model("hipGraphInstantiateWithParams",
        [](Handle* exec, Handle graph, InstantiateParameters* how) {
          Instantiate(exec, graph), how->result = 0;
        });
  Model("hipGraphExecDestroy",
        [](Handle exec) { Destroy(GraphOfExec(exec)), Live<Exec>().erase(exec); });
  Model("hipGraphExecUpdate", [](Handle exec, Handle graph, Handle* node, int* result) {
    Update(exec, graph, node, result);
  });
  Model("hipGraphUpload", [](Handle exec, Handle stream) { Find<Exec>(exec), FindStream(stream); });
  Model("hipGraphNodeSetEnabled", [](Handle exec, Handle node, unsigned enabled) {
    NodeOfExec(exec, node).enabled = enabled != 0;
  });
  Model("hipGraphNodeGetEnabled", [](Handle exec, Handle node, unsigned* enabled) {
    Given(enabled) = NodeOfExec(exec, node).enabled ? 1 : 0;
  });
  Model("hipDeviceGraphMemTrim", [](int device) { FindDevice(device); });
  ModelStructure();
  ModelNodeQueries();
}

}  // namespace racecheck::hip::model
