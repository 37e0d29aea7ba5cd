#include "trace/read/graphs.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "trace/limits.h"
#include "trace/read/invalid.h"
#include "trace/read/op_arena.h"
#include "trace/read/wire.h"
#include "trace/trace.pb.h"

namespace racecheck::trace {
namespace {

// Not an Invalid, which would gather a place from every level on its way up.
struct TooDeep {};

void CheckNesting(int levels) {
  if (levels > kMaxGraphNesting) throw TooDeep();
}

template <typename Work>
auto WithinNestingLimit(uint64_t graph_id, const Work& work) {
  try {
    return work();
  } catch (const TooDeep&) {
    Reject("graph ", graph_id, " nests graphs past the limit of ", kMaxGraphNesting, " levels");
  }
}

}  // namespace

struct Graphs::State {
  // An op that only a patch can make valid, since its own accesses name a released buffer.
  struct StaleOp {
    uint32_t position;
    uint64_t buffer_id;
  };

  // Decodes each op in turn, and puts its place in any error.
  template <typename Visit>
  void ForEachOp(const Visit& visit) const {
    Draft draft(detail);
    uint64_t position = 0;
    for (Wire wire(payload); wire.Next();) {
      if (wire.tag() != Bytes(v1::Graph::kOpFieldNumber)) {
        wire.Skip();
        continue;
      }
      const auto where = [&] { return absl::StrCat("op ", position, " of graph ", id); };
      Within(where, [&] {
        draft.Decode(wire.Bytes());
        draft.op.position = position;
        visit(draft);
      });
      ++position;
    }
  }

  uint32_t PositionOf(uint64_t op_id, const char* user) const {
    const auto found = positions.find(op_id);
    if (found == positions.end()) {
      Reject(user, " names op id ", op_id, ", which no op of graph ", id, " has");
    }
    return found->second;
  }

  // Sets the patches of a launch of this graph.
  void PlacePatches(Draft& launch) const {
    launch.patches.clear();
    for (const Draft::PatchIds& patch : launch.patch_ids) {
      launch.patches.push_back(
          {PositionOf(patch.op, "a patch"), std::span(launch.patch_accesses.accesses)
                                                .subspan(patch.first_access, patch.access_count)});
    }
    std::ranges::sort(launch.patches, {}, &Patch::position);
    const auto twice = std::ranges::adjacent_find(launch.patches, {}, &Patch::position);
    if (twice != launch.patches.end()) {
      Reject("op ", twice->position, " of graph ", id, " is patched twice");
    }
    launch.op.patches = launch.patches;
  }

  // Called on the way down from a launch, or from an audit, with the depth of this graph.
  void Enter(int depth) {
    if (entered) Reject("graph ", id, " launches itself");
    CheckNesting(depth);
    entered = true;
  }

  void Nest(const State& child) {
    height = std::max(height, child.height + 1);
    CheckNesting(height);
  }

  uint64_t id = 0;
  uint64_t place = 0;
  Detail detail{};
  std::string payload;
  std::string_view name;
  size_t op_count = 0;
  absl::flat_hash_map<uint64_t, uint32_t> positions;  // By op id.

  bool entered = false;
  bool audited = false;
  uint64_t failed_audit = 0;  // The pass that last found a name undeclared.
  int height = 1;             // The levels of graphs from this one down.

  bool linked = false;
  uint64_t linked_epoch = 0;
  std::vector<Op> ops;
  OpArena arena;
  uint64_t expanded_ops = 0;
  std::vector<StaleOp> stale_ops;

  // What a launch changes for later ops. A valid trace runs each of these once.
  std::vector<uint32_t> effects;  // Positions of allocs, frees and launches that have effects.
  bool releases = false;
  ReleasedIds released;
  uint64_t released_by = 0;  // The pass that last handed them to a launch.

  bool has_effects() const { return releases || !effects.empty(); }
};

Graphs::Graphs(Names& names, Declarations& declarations, Detail detail)
    : names_(names), declarations_(declarations), detail_(detail) {}

Graphs::~Graphs() = default;

void Graphs::Declare(const Field& field) {
  using M = v1::Graph;
  auto graph = std::make_unique<State>();
  graph->place = field.place;
  graph->detail = detail_;
  graph->payload = field.payload;
  for (Wire wire(graph->payload); wire.Next();) {
    if (wire.tag() == Varint(M::kIdFieldNumber)) {
      graph->id = wire.Uint64();
    } else if (wire.tag() == Bytes(M::kNameFieldNumber)) {
      graph->name = wire.String();
    } else if (wire.tag() == Bytes(M::kOpFieldNumber)) {
      ++graph->op_count;
      wire.Skip();
    } else {
      wire.SkipUnknown(M::kOpFieldNumber);
    }
  }
  const GraphIndex index = ids_.Declare(graph->id);
  graph->ForEachOp([&](const Draft& draft) {
    if (draft.queue_id != 0 || draft.issuer_id != 0) {
      Reject("the ops of a graph may have no queue or issuer");
    }
    if (draft.id != 0 && !graph->positions.emplace(draft.id, draft.op.position).second) {
      Reject("op id ", draft.id, " is given to two ops");
    }
  });
  live_.Grown(index) = std::move(graph);
}

void Graphs::Launch(Draft& draft) {
  ++pass_;
  State* graph = WithinNestingLimit(draft.target_id, [&] { return &ResolveLaunch(draft, 1); });
  if (graph->has_effects()) RunEffects(*graph, draft);
}

GraphIndex Graphs::Release(uint64_t id) {
  ++pass_;
  std::unique_ptr<State>& graph = live_[ids_.Get(id)];
  if (WithinNestingLimit(id, [&] { return Audit(*graph, 1, false); })) {
    released_.push_back(std::move(graph));
  } else {
    unaudited_.emplace(id, std::move(graph));
  }
  return ids_.Release(id);
}

void Graphs::AuditUnlaunched(const FieldSource& source, bool cut) {
  ++pass_;
  const auto audit = [&](State& graph) {
    Within([&] { return absl::StrCat("graph at ", source.Describe(graph.place)); },
           [&] { WithinNestingLimit(graph.id, [&] { Audit(graph, 1, !cut); }); });
  };
  for (const auto& [id, graph] : unaudited_) audit(*graph);
  for (const std::unique_ptr<State>& graph : live_) {
    if (graph) audit(*graph);
  }
}

uint64_t Graphs::Epoch() const {
  return names_.queues.watched_releases() + names_.buffers.watched_releases() +
         names_.events.watched_releases() + ids_.watched_releases();
}

void Graphs::Drop() { released_.clear(); }

std::shared_ptr<const void> Graphs::TakeReleased() {
  return std::make_shared<decltype(released_)>(std::exchange(released_, {}));
}

Graphs::State* Graphs::Find(uint64_t id) {
  if (const GraphIndex index = ids_.Find(id); index != IdTable<GraphIndex>::kNoIndex)
    return live_[index].get();
  const auto found = unaudited_.find(id);
  return found == unaudited_.end() ? nullptr : found->second.get();
}

Graphs::State& Graphs::ResolveLaunch(Draft& draft, int depth) {
  draft.op.target = Raw(ids_.Get(draft.target_id));
  State& graph = *live_[draft.op.graph()];
  if (!graph.linked || graph.linked_epoch != Epoch()) {
    const bool first = !graph.linked;
    Link(graph, depth);
    if (first) declarations_.OnGraph(draft.op.graph(), {graph.id, graph.name, graph.ops});
  }
  names_.ResolveAccesses(draft.patch_accesses);
  graph.PlacePatches(draft);
  for (const auto& [position, buffer_id] : graph.stale_ops) {
    if (!std::ranges::binary_search(draft.patches, position, {}, &Patch::position)) {
      Reject("op ", position, " of graph ", graph.id, ": buffer ", buffer_id,
             " is used after its release");
    }
  }
  return graph;
}

void Graphs::Link(State& graph, int depth) {
  graph.Enter(depth);
  graph.stale_ops.clear();
  graph.expanded_ops = 0;
  graph.ops.reserve(std::min<uint64_t>(graph.op_count, kMaxOpsPerLaunch));
  graph.ForEachOp([&](Draft& draft) { LinkOp(graph, draft, depth); });
  graph.entered = false;
  graph.linked = true;
  graph.linked_epoch = Epoch();
}

void Graphs::LinkOp(State& graph, Draft& draft, int depth) {
  Op& op = draft.op;
  names_.ResolveSiteAndAction(draft);
  LinkAccesses(graph, draft);
  for (const QueueIndex queue : op.joined) names_.queues.Watch(queue);
  bool has_effect = false;
  if (op.action == Action::kRecord || op.action == Action::kWait) {
    names_.events.Watch(op.event());
  } else if (op.action == Action::kAlloc || op.action == Action::kFree) {
    names_.buffers.Watch(op.buffer());
    has_effect = true;
  } else if (op.action == Action::kLaunch) {
    const State& child = ResolveLaunch(draft, depth + 1);
    ids_.Watch(op.graph());
    for (const Access& access : draft.patch_accesses.accesses) {
      if (access.buffer != kNoBuffer) names_.buffers.Watch(access.buffer);
    }
    graph.Nest(child);
    graph.expanded_ops += child.expanded_ops;
    has_effect = child.has_effects();
  }
  if (++graph.expanded_ops > kMaxOpsPerLaunch) {
    Reject("one launch runs more than the limit of ", kMaxOpsPerLaunch, " ops");
  }
  if (graph.linked) return;

  draft.after.clear();
  for (const uint64_t id : draft.after_ids)
    draft.after.push_back(OpIndex{graph.PositionOf(id, "`after`")});
  op.after = draft.after;
  static constexpr trace::Release kByTheLaunch;
  if (draft.releases) op.release = &kByTheLaunch;
  graph.arena.Detach(graph.ops.emplace_back(op));
  if (has_effect) graph.effects.push_back(op.position);
  if (draft.releases) {
    draft.released.ops.clear();  // They are local, and go when the launch ends anyway.
    graph.released.Append(draft.released);
    graph.releases = true;
  }
}

void Graphs::LinkAccesses(State& graph, Draft& draft) {
  for (const AccessList::Detail& detail : draft.accesses.details) {
    if (names_.buffers.IsReleased(detail.buffer_id)) {
      graph.stale_ops.push_back({static_cast<uint32_t>(draft.op.position), detail.buffer_id});
      draft.op.accesses = {};
      return;
    }
  }
  names_.ResolveAccesses(draft.accesses);
  for (const Access& access : draft.op.accesses) {
    if (access.buffer != kNoBuffer) names_.buffers.Watch(access.buffer);
  }
}

void Graphs::RunEffects(State& graph, Draft& launch) {
  for (const uint32_t position : graph.effects) {
    const Op& op = graph.ops[position];
    if (op.action == Action::kLaunch) {
      RunEffects(*live_[op.graph()], launch);
    } else {
      names_.CountLifetime(op.action, op.buffer());
    }
  }
  // A graph that one launch runs many times releases its names once.
  if (graph.releases && graph.released_by != pass_) {
    graph.released_by = pass_;
    if (!launch.releases) launch.released.Clear();
    launch.releases = true;
    launch.released.Append(graph.released);
  }
}

bool Graphs::Audit(State& graph, int depth, bool final) {
  if (graph.linked || graph.audited) return true;
  if (graph.failed_audit == pass_) return false;
  graph.Enter(depth);
  bool whole = true;
  graph.ForEachOp([&](Draft& draft) { whole &= AuditOp(graph, draft, depth, final); });
  graph.entered = false;
  graph.audited = whole;
  graph.failed_audit = pass_;
  return whole;
}

bool Graphs::AuditOp(State& graph, Draft& draft, int depth, bool final) {
  bool whole = true;
  const auto require = [&](const auto& table, uint64_t id) {
    if (table.WasDeclared(id)) return;
    if (final || id == 0) table.RejectNotLive(id);
    whole = false;
  };
  for (const uint64_t id : draft.after_ids) graph.PositionOf(id, "`after`");
  if (draft.site_id) require(names_.sites, *draft.site_id);
  for (const uint32_t id : draft.joined_ids) require(names_.queues, id);
  for (const AccessList* list : {&draft.accesses, &draft.patch_accesses}) {
    for (const AccessList::Detail& detail : list->details) {
      if (detail.buffer_id != 0) require(names_.buffers, detail.buffer_id);
      const BufferIndex buffer = names_.buffers.Find(detail.buffer_id);
      if (buffer != kNoBuffer) names_.CheckReach(buffer, detail);
    }
  }
  if (draft.releases) {
    for (const uint64_t id : draft.released.queues) require(names_.queues, id);
    for (const uint64_t id : draft.released.buffers) require(names_.buffers, id);
    for (const uint64_t id : draft.released.graphs) require(ids_, id);
  }
  const Action action = draft.op.action;
  if (action == Action::kRecord || action == Action::kWait) {
    if (draft.target_id == 0) names_.events.RejectNotLive(0);
  } else if (action == Action::kAlloc || action == Action::kFree) {
    require(names_.buffers, draft.target_id);
  } else if (action == Action::kLaunch) {
    require(ids_, draft.target_id);
    if (State* child = Find(draft.target_id)) {
      whole &= Audit(*child, depth + 1, final);
      child->PlacePatches(draft);
      graph.Nest(*child);
    }
  }
  return whole;
}

}  // namespace racecheck::trace
