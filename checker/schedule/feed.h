// Turns one process's ops into the scheduler's steps: this is where trace.proto's ordering rules
// become dependences. Everything that depends on the order of the list is settled here, as each op
// is read, even if the op then has to be held.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "checker/schedule/collectives.h"
#include "checker/schedule/ensembles.h"
#include "checker/schedule/hangs.h"
#include "checker/schedule/job.h"
#include "checker/schedule/launch.h"
#include "checker/schedule/names.h"
#include "checker/schedule/scheduler.h"
#include "checker/schedule/signals.h"
#include "trace/read/reader.h"

namespace racecheck::checker {

// What the processes of one reading have in common.
struct ReadingState {
  const Options& options;
  Order& order;
  Scheduler& scheduler;
  Signals signals;
  Collectives collectives;
  StandingWaits standing_waits;
  Ensembles ensembles{signals, collectives};
  uint64_t abridged_launches = 0;
  OpCounts counts;
  absl::flat_hash_set<SiteId> folded_sites;
  bool counts_observed = false;
  bool may_abridge = false;
  bool has_observed = false;
};

class Feed {
 public:
  Feed(uint32_t process, Names& names, ReadingState& state, Observer& observer)
      : process_(process),
        names_(names),
        state_(state),
        observer_(observer),
        may_add_in_place_(!observer.wants_every_edge()) {}

  void Add(const trace::Op& op) {
    if (!may_add_in_place_ || !AddInPlace(op)) AddAny(op);
  }

  // Starts to fetch into the cache what an op that is soon to be added will need.
  void Prefetch(const trace::Op& op);

  // Whether an op has started from no queue and no issuer, so that the next one might too.
  bool has_free_ops() const { return has_free_ops_; }

  // If the last op read is a host's wait: that, and what it waits for.
  std::optional<StuckQueue> LastHostWait(const Catalog& catalog) const;

 private:
  struct Context : OpContext {
    SlotClaim* claim = nullptr;
    uint64_t round = 0;
    KeptAccesses* kept = nullptr;
  };

  void AddAny(const trace::Op& op);
  // A shortcut for a queue's task, record, wait, alloc or free that can run at once and that no id
  // names: it takes over the node of the op before. False, with nothing changed, if that does not
  // apply.
  bool AddInPlace(const trace::Op& op);
  void TellListener(const trace::Op& op, const QueueState& queue);

  // Each of these starts after `dependencies_`, and returns the node at which the op finishes.
  Shared<Node> Submit(const trace::Op& op, std::span<const trace::Access> accesses,
                      const Context& context, Node* placeholder);
  Shared<Node> SubmitCollective(const trace::Op& op, SlotClaim* claim, Node* placeholder);
  Shared<Node> SubmitLaunch(const trace::Op& op, const Context& context, Node* placeholder);
  Shared<Node> SubmitFolded(GraphState& graph, SlotClaim* claim, Node* placeholder);
  Shared<Node> SubmitAbridged(const trace::Op& launch, const GraphState& graph,
                              uint64_t performance, SlotClaim* claim, Node* placeholder);
  Shared<Node> SubmitTask(const Task* task, SlotClaim* claim, Node* placeholder) {
    return state_.scheduler.Submit({task, claim, process_, dependencies_}, placeholder);
  }

  void Describe(const trace::Op& op, std::span<const trace::Access> accesses,
                const Context& context);
  void DependOn(const Shared<Node>& node, Via via) {
    if (node) dependencies_.push_back({node.get(), via});
  }
  // Whether the action of the op orders it in this reading.
  bool Orders(const trace::Op& op) const {
    return op.observed ? state_.counts_observed : !(op.incidental && state_.options.strict);
  }
  void DependOnLater(Shared<Node>& node, Via via);
  void PrefetchOpsAfter(const GraphState& graph, size_t position);
  bool MayFold(const trace::Op& launch, GraphState& graph);
  void Fold(GraphState& graph);
  bool MayAbridge(const trace::Op& launch) const;

  uint64_t whole_ = 0;  // The last `part_of`.
  OpContext place_of_whole_;
  uint32_t process_;
  Names& names_;
  ReadingState& state_;
  Observer& observer_;
  bool may_add_in_place_;
  bool has_free_ops_ = false;

  OpId id_;
  Task task_;
  std::vector<Dependency> dependencies_;
  absl::flat_hash_set<trace::EventIndex> awaited_early_;  // Events waited for and not yet recorded.
  std::array<trace::OpIndex, 16> upcoming_ids_{};         // A ring.
  size_t upcoming_count_ = 0;
  std::vector<QueueId> joined_;  // By the latest join.
};

}  // namespace racecheck::checker
