#include "checker/schedule/feed.h"

#include <algorithm>
#include <bit>
#include <set>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "checker/order/prefetch.h"
#include "checker/report/words.h"
#include "checker/schedule/folding.h"
#include "common/dcheck.h"

namespace racecheck::checker {

using trace::Action;
using trace::kNoOp;
using trace::kNoQueue;

bool Feed::AddInPlace(const trace::Op& op) {
  const bool has_buffer = op.action == Action::kAlloc || op.action == Action::kFree;
  if ((op.action > Action::kWait && !has_buffer) || op.queue == kNoQueue || op.id != kNoOp ||
      !op.after.empty() || op.opaque || op.incidental || op.observed || op.part_of != 0 ||
      !awaited_early_.empty()) {
    return false;
  }
  Scheduler& scheduler = state_.scheduler;
  QueueState& queue = names_.queues[op.queue];
  QueueState& root = op.issuer == kNoQueue ? queue : names_.queues[op.issuer];
  const Node* awaited = op.action == Action::kWait ? names_.event(op.event()).get() : nullptr;
  if (op.action == Action::kWait && (awaited == nullptr || !awaited->done())) return false;
  if (!scheduler.CanFollow(queue.last) || (root.last && !root.last->done())) return false;
  const bool is_bare =
      op.action != Action::kNone && !has_buffer && op.accesses.empty() && !op.layer;
  StandingWaits& standing = state_.standing_waits;
  const bool may_stand = !is_bare && standing.Involves(names_.origins[op.site].site);
  if (may_stand && !scheduler.held().empty()) return false;

  Order& order = state_.order;
  order.Open(scheduler.Unshared(queue.last).point);
  if (&root != &queue && root.last) order.Follow(root.last->point);
  if (may_stand) standing.WaitInPlace({names_.origins[op.site].site, queue.id}, order);
  if (awaited != nullptr) order.Follow(awaited->point);
  order.Close(queue.claim);
  root.is_root = true;

  if (is_bare && queue.device) {
    ++state_.counts.all;
    task_.action = Action::kNone;  // The last op read is no longer a host's wait.
  } else {
    TellListener(op, queue);
  }
  if (op.action == Action::kRecord) scheduler.Copy(*queue.last, names_.event(op.event()));
  if (may_stand)
    standing.PassInPlace({names_.origins[op.site].site, queue.id}, *queue.last, scheduler);
  if (op.release != nullptr) names_.Release(*op.release, order);
  return true;
}

[[gnu::flatten]] void Feed::TellListener(const trace::Op& op, const QueueState& queue) {
  id_ = {process_, op.position};
  Describe(op, op.accesses, {{queue.id, queue.device}});
  state_.scheduler.listener().OnStep({&task_, queue.claim, process_});
}

void Feed::AddAny(const trace::Op& op) {
  dependencies_.clear();
  Context context;
  QueueState* queue = op.queue == kNoQueue ? nullptr : &names_.queues[op.queue];
  if (queue != nullptr) {
    DCHECK(queue->claim != nullptr);  // The reader hands over no op of a released queue.
    context.queue = queue->id;
    context.device = queue->device;
    context.claim = queue->claim;
    DependOn(queue->last, Via::kQueue);
  }
  if (op.part_of != 0 && std::exchange(whole_, op.part_of) != op.part_of) place_of_whole_ = context;
  if (op.part_of != 0 && queue == nullptr) static_cast<OpContext&>(context) = place_of_whole_;
  task_.thread = context.device ? std::nullopt : context.queue;
  if (op.issuer != kNoQueue) {
    QueueState& issuer = names_.queues[op.issuer];
    task_.thread = issuer.id;
    issuer.is_root = true;
    DependOn(issuer.last, Via::kIssuer);
  } else if (queue != nullptr) {
    queue->is_root = true;
  } else {
    has_free_ops_ = true;
  }
  for (const trace::OpIndex id : op.after) DependOnLater(names_.op_with_id(id), Via::kAfter);

  StandingWaits& standing = state_.standing_waits;
  const bool may_stand = standing.Involves(names_.origins[op.site].site) && queue != nullptr;
  if (may_stand) standing.Wait({names_.origins[op.site].site, queue->id}, dependencies_);

  id_ = {process_, op.position};
  Node* placeholder = op.id == kNoOp ? nullptr : names_.op_with_id(op.id).get();
  Shared<Node> finish = Submit(op, op.accesses, context, placeholder);
  if (op.id != kNoOp) names_.op_with_id(op.id) = finish;
  if (may_stand) standing.Pass({names_.origins[op.site].site, queue->id}, finish);
  if (queue != nullptr) state_.scheduler.Replace(queue->last, std::move(finish));
  if (op.release != nullptr) names_.Release(*op.release, state_.order);
}

// As ShadowCells::Prefetch, for the ops that it waits for.
void Feed::Prefetch(const trace::Op& op) {
  constexpr size_t kCallsPerLink = 4;
  for (const trace::OpIndex id : op.after) {
    const auto at_link = [&](size_t link) -> trace::OpIndex& {
      return upcoming_ids_[(upcoming_count_ - link * kCallsPerLink) % upcoming_ids_.size()];
    };
    ++upcoming_count_;
    __builtin_prefetch(&names_.op_with_id(at_link(0) = id));
    PrefetchWhole(names_.op_with_id(at_link(1)).get());
    if (const Shared<Node>& node = names_.op_with_id(at_link(2))) {
      state_.order.Prefetch(node->point.stamp);
    }
  }
  for (const trace::Access& access : op.accesses) {
    const auto [space, base] = names_.OriginOf(access);
    observer_.Prefetch(space, base + access.offset, access, state_.order);
  }
}

// A model's graphs outgrow the cache, so each launch finds their state cold.
inline void Feed::PrefetchOpsAfter(const GraphState& graph, size_t position) {
  constexpr size_t kOpsPerLink = 2;
  const auto at_link = [&](size_t link) {
    return std::min(position + (4 - link) * kOpsPerLink, graph.ops.size() - 1);
  };
  PrefetchWhole(&graph.ops[at_link(0)]);
  PrefetchWhole(&graph.kept[at_link(0)]);
  const trace::Op& op = graph.ops[at_link(1)];
  __builtin_prefetch(op.after.data());
  if (op.action != Action::kNone) {
    __builtin_prefetch(op.key.data());
    __builtin_prefetch(op.calls.data());
  }
  graph.kept[at_link(1)].accesses.PrefetchList();
  graph.kept[at_link(2)].accesses.PrefetchEach();
  observer_.Prefetch(graph.kept[at_link(3)].accesses);
}

std::optional<StuckQueue> Feed::LastHostWait(const Catalog& catalog) const {
  if (!task_.op.queue || task_.op.device || task_.observed) return std::nullopt;
  std::string what;
  switch (task_.action) {
    case Action::kWait:
      what = "an event";
      break;
    case Action::kAwait:
      what = "signal " + Quoted(task_.channel);
      break;
    case Action::kCollective:
      what = "its partners on " + Quoted(task_.channel);
      break;
    case Action::kJoin:
      for (const QueueId id : joined_) {
        const Queue& queue = catalog.queue(id);
        absl::StrAppend(&what, what.empty() ? "" : ", ", Quoted(queue.DisplayName()));
        if (queue.device) absl::StrAppend(&what, " of device ", *queue.device);
      }
      break;
    default:
      break;
  }
  if (what.empty()) return std::nullopt;
  return StuckQueue{task_.op, what + ", and the trace ends there"};
}

void Feed::DependOnLater(Shared<Node>& node, Via via) {
  if (!node) node = state_.scheduler.Placeholder();
  DependOn(node, via);
}

inline void Feed::Describe(const trace::Op& op, std::span<const trace::Access> accesses,
                           const Context& context) {
  OpInfo& info = task_.op;
  info.id.process = process_;
  info.id.position = id_.position;
  info.id.inner = id_.inner;
  const Origin origin = names_.origins[op.site];
  context.Describe(op, origin.site, info);
  task_.action = op.action;
  task_.opaque = op.opaque;
  task_.observed = op.observed;
  task_.defect = Task::Defect::kNone;
  task_.missed_event = trace::kNoEvent;
  if (op.action == Action::kAlloc || op.action == Action::kFree) {
    task_.buffer = names_.buffers[op.buffer()];
    if (op.action == Action::kAlloc) task_.buffer->info.allocated_at = origin.site;
  } else if (task_.buffer) {
    task_.buffer = {};
  }
  if (!task_.channel.empty()) task_.channel.clear();
  if (std::exchange(task_.part_of, op.part_of) != 0 || op.part_of != 0) task_.part = op.part;
  if (context.kept != nullptr && context.kept->known) {
    task_.accesses = context.kept->accesses;
    state_.counts.Add(context.kept->precision);
    return;
  }
  task_.accesses.Assign(
      [&](MemoryAccesses::List& list) { names_.AppendAccesses(accesses, origin, list); });
  const Precision precision = PrecisionOf(accesses, op.opaque, origin);
  state_.counts.Add(precision);
  if (context.kept != nullptr) *context.kept = {task_.accesses, precision, true};
}

Shared<Node> Feed::Submit(const trace::Op& op, std::span<const trace::Access> accesses,
                          const Context& context, Node* placeholder) {
  Describe(op, accesses, context);
  const bool orders = Orders(op);
  state_.has_observed |= op.observed;
  Shared<Node> posted;
  switch (op.action) {
    case Action::kCollective:
      return SubmitCollective(op, context.claim, placeholder);
    case Action::kLaunch:
      return SubmitLaunch(op, context, placeholder);
    case Action::kWait: {
      const Shared<Node>& recorded = names_.event(op.event());
      if (!recorded && !op.observed) {
        task_.defect = Task::Defect::kUnrecordedEvent;
        task_.missed_event = op.event();
        awaited_early_.insert(op.event());
      }
      if (orders) DependOn(recorded, Via::kEvent);
      break;
    }
    case Action::kJoin:
      joined_.clear();
      for (const trace::QueueIndex queue : op.joined) {
        joined_.push_back(names_.queues[queue].id);
        if (orders) DependOn(names_.queues[queue].last, Via::kJoin);
      }
      break;
    case Action::kAwait: {
      Signals::Match match = state_.signals.Wait(
          {op.key, context.round + op.round, op.await_count, op.await_waiters, orders});
      if (match.ambiguous && !op.observed) task_.defect = Task::Defect::kAmbiguousSignal;
      task_.channel = op.key;
      posted = std::move(match.posted);
      DependOn(posted, Via::kSignal);
      break;
    }
    case Action::kRecord:
      if (!awaited_early_.empty() && awaited_early_.erase(op.event()) > 0) {
        task_.missed_event = op.event();
      }
      break;
    case Action::kNone:
    case Action::kSignal:
    case Action::kAlloc:
    case Action::kFree:
      break;
  }
  Shared<Node> finish = SubmitTask(&task_, context.claim, placeholder);
  if (op.action == Action::kRecord) state_.scheduler.Replace(names_.event(op.event()), finish);
  if (op.action == Action::kSignal) {
    state_.signals.Post(op.key, context.round + op.round, finish);
  }
  return finish;
}

// Three steps: the start, which partners see; the task, whose accesses only its own rank orders;
// and the finish, which follows the starts of the ranks that send to this one.
Shared<Node> Feed::SubmitCollective(const trace::Op& op, SlotClaim* claim, Node* placeholder) {
  const Shared<Node> started = SubmitTask(nullptr, nullptr, nullptr);
  absl::InlinedVector<Shared<Node>, 2> meetings;
  for (const trace::Call& call : op.calls) {
    meetings.push_back(state_.collectives.Enter(call, task_.op, started));
    DependOn(meetings.back(), Via::kGate);
  }
  if (!op.calls.empty()) task_.channel = op.calls.front().communicator;
  const Shared<Node> task = SubmitTask(&task_, claim, nullptr);

  dependencies_.assign(1, {task.get(), Via::kPart});
  for (size_t i = 0; i < op.calls.size(); ++i) {
    if (Collectives::Receives(op.calls[i])) DependOn(meetings[i], Via::kCollective);
  }
  return SubmitTask(nullptr, claim, placeholder);
}

// The launch's own task runs beside the graph's ops, between a start and a finish.
Shared<Node> Feed::SubmitLaunch(const trace::Op& op, const Context& context, Node* placeholder) {
  GraphState& graph = names_.graphs[op.graph()];
  if (MayFold(op, graph)) return SubmitFolded(graph, context.claim, placeholder);
  const bool may_abridge = MayAbridge(op);
  if (Abridgement* known = may_abridge ? graph.abridgement.get() : nullptr;
      known != nullptr && known->ensemble && known->queue == context.queue &&
      known->Fits(op, graph, names_)) {
    if (const auto performance = state_.ensembles.Join(*known, op.round, op.step)) {
      return SubmitAbridged(op, graph, *performance, context.claim, placeholder);
    }
  }

  Context inside{OpContext::Inside(task_.op, graph), context.claim, context.round + op.round};
  // A task that no rule compares with others can be the start itself, and so keep its queue's slot.
  const bool stands_apart = !task_.accesses.empty() || task_.opaque || task_.op.layer;
  const Shared<Node> start = stands_apart ? SubmitTask(nullptr, nullptr, nullptr)
                                          : SubmitTask(&task_, context.claim, nullptr);
  Shared<Node> own = start;
  if (stands_apart) {
    dependencies_.assign(1, {start.get(), Via::kPart});
    own = SubmitTask(&task_, nullptr, nullptr);
  }

  std::vector<Shared<Node>> finishes(graph.ops.size());
  graph.kept.resize(graph.ops.size());
  for (LaunchedOps ops(op, graph); !ops.done();) {
    const auto [inner, accesses, patched] = ops.Next();
    PrefetchOpsAfter(graph, inner.position);
    dependencies_.clear();
    for (const trace::OpIndex other : inner.after) DependOnLater(finishes[Raw(other)], Via::kAfter);
    if (inner.after.empty()) DependOn(start, Via::kLaunch);
    ++id_.inner;
    inside.kept = patched ? nullptr : &graph.kept[inner.position];
    finishes[inner.position] = Submit(inner, accesses, inside, finishes[inner.position].get());
  }

  dependencies_.assign(1, {own.get(), Via::kPart});
  for (const uint32_t end : graph.ends) DependOn(finishes[end], Via::kLaunch);
  Shared<Node> finish = SubmitTask(nullptr, context.claim, placeholder);
  if (graph.can_fold && op.patches.empty() && !context.graph) {
    graph.checked_by = finish;
    graph.checked_on = context.queue;
  }
  // The first launch seldom has the patches of the rest, and a rehearsal costs more than a launch.
  const uint64_t launches = ++graph.unabridged_launches;
  if (may_abridge && launches > 1 && std::has_single_bit(launches) && CanAbridge(graph.ops)) {
    graph.abridgement = Abridgement::Of(op, graph, finishes, names_);
    if (!graph.abridgement) return finish;
    graph.abridgement->queue = *context.queue;
    graph.abridgement->start = start;
    graph.abridgement->finish = finish;
    state_.ensembles.AddRehearsal(graph.abridgement, graph);
  }
  return finish;
}

bool Feed::MayAbridge(const trace::Op& launch) const {
  return state_.may_abridge && task_.op.is_in_line() && task_.accesses.empty() && !launch.opaque &&
         !launch.layer && launch.part_of == 0 && observer_.accepts_abridged();
}

Shared<Node> Feed::SubmitAbridged(const trace::Op& launch, const GraphState& graph,
                                  uint64_t performance, SlotClaim* claim, Node* placeholder) {
  Abridgement& abridgement = *graph.abridgement;
  const Ensemble& ensemble = *abridgement.ensemble;
  observer_.OnAbridged();
  ++state_.abridged_launches;
  id_.inner += static_cast<uint32_t>(graph.ops.size());
  state_.counts.Add(abridgement.counts);

  Shared<Node> shared;
  Shared<Node> barrier;
  if (ensemble.size > 1) {
    abridgement.shared.op = task_.op;
    abridgement.shared.part_of = performance;
    shared = SubmitTask(&abridgement.shared, claim, nullptr);
    state_.signals.Post(ensemble.barrier, performance, shared);
    barrier =
        state_.signals.Wait({ensemble.barrier, performance, ensemble.size, ensemble.size}).posted;
    dependencies_.assign(1, {shared.get(), Via::kPart});
  }
  abridgement.own.op = task_.op;
  const Shared<Node> own = SubmitTask(&abridgement.own, claim, nullptr);

  std::vector<Shared<Node>> steps;
  steps.reserve(abridgement.varying.size());
  task_.action = Action::kNone;
  const trace::Patch* patch = launch.patches.data();
  for (const Abridgement::VaryingOp& varying : abridgement.varying) {
    const trace::Op& op = graph.ops[varying.position];
    const Origin origin = names_.origins[op.site];
    const auto accesses = varying.is_patched ? patch++->accesses : op.accesses;
    state_.counts.Add(PrecisionOf(accesses, /*is_opaque=*/false, origin));
    task_.accesses.Assign([&](MemoryAccesses::List& list) {
      for (const trace::Access& access : accesses) {
        if (abridgement.Varies(access)) names_.AppendAccesses({&access, 1}, origin, list);
      }
    });
    dependencies_.clear();
    for (const uint32_t other : varying.after) DependOn(steps[other], Via::kAfter);
    if (varying.after.empty()) DependOn(own, Via::kLaunch);
    steps.push_back(SubmitTask(&task_, claim, nullptr));
  }

  dependencies_.assign(1, {own.get(), Via::kPart});
  for (size_t i = 0; i < steps.size(); ++i) {
    if (abridgement.varying[i].is_end) DependOn(steps[i], Via::kLaunch);
  }
  DependOn(barrier, Via::kSignal);
  return SubmitTask(nullptr, claim, placeholder);
}

bool Feed::MayFold(const trace::Op& launch, GraphState& graph) {
  if (!graph.checked_by || !state_.options.tuning.fold_graphs || !launch.patches.empty() ||
      !task_.accesses.empty() || launch.opaque || launch.layer) {
    return false;
  }
  if (!graph.folded) Fold(graph);
  // What the checked launch found initialised is so for a launch behind it on its queue.
  if (!task_.op.graph && graph.checked_on && graph.checked_on == task_.op.queue) return true;
  return graph.checked_by->done() && !graph.folded_needs_initializing;
}

void Feed::Fold(GraphState& graph) {
  Task& folded = graph.folded.emplace();
  folded.action = Action::kLaunch;
  folded.folded = true;
  folded.accesses.Assign([&](MemoryAccesses::List& list) {
    for (const trace::Op& op : graph.ops) {
      names_.AppendAccesses(op.accesses, names_.origins[op.site], list);
    }
    RemoveRepeats(list);
  });
  std::set<LayerUse> layers;
  for (const trace::Op& op : graph.ops) {
    const SiteId site = names_.origins[op.site].site;
    if (op.layer) layers.insert({*op.layer, site});
    graph.folded_counts.Add(PrecisionOf(op.accesses, op.opaque, names_.origins[op.site]));
    state_.folded_sites.insert(site);
  }
  folded.folded_layers.assign(layers.begin(), layers.end());
  for (const MemoryAccess& access : folded.accesses) {
    graph.folded_needs_initializing |= access.may_be_uninitialized;
  }
}

Shared<Node> Feed::SubmitFolded(GraphState& graph, SlotClaim* claim, Node* placeholder) {
  Task& folded = *graph.folded;  // NOLINT(bugprone-unchecked-optional-access): MayFold made it.
  folded.op = task_.op;
  id_.inner += static_cast<uint32_t>(graph.ops.size());
  state_.counts.Add(graph.folded_counts);
  return SubmitTask(&folded, claim, placeholder);
}

}  // namespace racecheck::checker
