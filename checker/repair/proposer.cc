#include "checker/repair/proposer.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "checker/memory/region_index.h"
#include "checker/memory/shadow.h"
#include "checker/repair/allocations.h"
#include "checker/rules/initialization.h"
#include "checker/rules/lifetimes.h"
#include "checker/rules/races.h"
#include "checker/rules/staleness.h"
#include "checker/schedule/pass.h"
#include "common/status.h"

namespace racecheck::checker {
namespace {

// About 2 GiB. Only a trace whose host never waits keeps so many.
constexpr size_t kMaxPastOps = 12'000'000;
// Two wide layers with no barrier between them would need an edge for every pair.
constexpr size_t kMaxEdges = 4'000'000;

class Proposer : public Observer, ConflictListener {
 public:
  Proposer(const Tuning& tuning, const absl::flat_hash_set<EdgeIdentity>& refused,
           const Keys& interlocks)
      : refused_(refused),
        interlocks_(interlocks),
        shadow_(tuning),
        initialization_(tuning, unwritten_reads_),
        staleness_(tuning, stale_reads_, StalenessRule::Overwritten::kDrop) {}

  void OnStep(const Step& step, Order& order) override {
    if (step.task == nullptr) return;
    const Task& task = *step.task;
    if (task.op.graph) NoteMeeting(task);
    current_ = {task.op, allocations_.EarliestPosition(task)};
    const bool touches = !task.accesses.empty() || task.opaque;
    if (!touches && !task.buffer) return;
    task_ = &task;
    do {
      FindHazards(task, order);
    } while (FollowHazards(task, order));

    shadow_.Record(task.accesses, order);
    RecordLifetimes(task, order);
    if (touches) {
      initialization_.Observe(task, order);
      staleness_.Observe(task, order);
    }
    past_.push_back({order.current(), task.op, IsPlain(task), TagLackedBy(task, order.time()),
                     AwaitsPeersData(task)});
    proposal_.ran_out_of_room |=
        past_.size() > kMaxPastOps || proposal_.with_reading.size() > kMaxEdges;
  }

  size_t size() const override { return shadow_.size() + staleness_.size() + past_.size(); }

  void Retire(const Order& order, const Watermarks& watermarks) override {
    shadow_.Retire(order, watermarks);
    staleness_.Retire(order, watermarks);
    initialization_.Retire(watermarks);
    while (!past_.empty() && order.IsWithin(past_.front().point.stamp, watermarks.job))
      past_.pop_front();
  }

  bool satisfied() const override { return proposal_.ran_out_of_room; }
  Proposal& proposal() { return proposal_; }

 private:
  struct Issued {
    OpInfo op;
    uint64_t earliest_position = 0;
  };
  struct Past {
    Point point;
    OpInfo op;
    bool plain = false;
    // Set if it read stale bytes, to the tag it expected, or unwritten ones, to 0.
    std::optional<uint64_t> lacks_tag;
    bool awaits_peers_data = false;
  };
  struct Hazard {
    Stamp op;
    FindingKey cause;
  };
  struct LastWait {
    size_t edge = 0;
    Time target = kNoTime;
  };

  // Whether an edge to or from it is just that, and not one to a launch or past a collective.
  static bool IsPlain(const Task& task) {
    return task.op.queue && !task.op.graph && task.action != trace::Action::kLaunch &&
           task.action != trace::Action::kCollective;
  }

  // Null once it is retired.
  const Past* Find(Stamp op) const {
    const auto found = std::ranges::lower_bound(
        past_, op.time, {}, [](const Past& past) { return past.point.stamp.time; });
    return found != past_.end() && found->point.stamp.time == op.time ? &*found : nullptr;
  }

  std::optional<Edge> Allowed(const Issued& from, const Issued& to, FindingKey cause) const {
    std::optional<Edge> edge = EdgeBetween(from.op, to.op, cause);
    if (!edge) return edge;
    const auto is_refused = [&] {
      return !refused_.empty() && refused_.contains(edge->identity());
    };
    const bool would_hang = edge->graph_id == 0 && (MeetsMidway(from.op) || MeetsMidway(to.op));
    if (would_hang || is_refused()) edge = ExactEdgeBetween(from.op, to.op, cause);
    edge->from.earliest_position = from.earliest_position;
    edge->to.earliest_position = to.earliest_position;
    return is_refused() || edge->OutrunsAllocation() ? std::nullopt : edge;
  }

  void NoteMeeting(const Task& task) {
    if (task.action != trace::Action::kSignal && task.action != trace::Action::kAwait &&
        task.action != trace::Action::kCollective) {
      return;
    }
    for (const GraphRun* run = task.op.graph.get(); run != nullptr; run = run->parent.get()) {
      meeting_launches_.insert(run->launch_site);
    }
  }

  bool MeetsMidway(const OpInfo& op) const {
    const GraphRun* run = op.graph.get();
    while (run != nullptr && run->parent) run = run->parent.get();
    return run != nullptr && meeting_launches_.contains(run->launch_site);
  }

  void FindHazards(const Task& task, Order& order) {
    hazards_.clear();
    for (const LifetimeFault& fault : FindLifetimeFaults(task, order)) {
      const bool frees = fault.kind == Kind::kUseAfterFree;
      const Stamp should_be_first = frees ? fault.use : fault.boundary;
      const Stamp should_be_second = frees ? fault.boundary : fault.use;
      if (should_be_second.time == order.time()) {
        hazards_.push_back({should_be_first, fault.key()});
      } else if (!order.Covers(should_be_second)) {
        PutCurrentBefore(should_be_second, fault.key());
      }
    }
    shadow_.Check(task.accesses, order, *this);
  }

  void OnConflict(const MemoryAccess& access, const Conflict& conflict) override {
    const FindingKey cause = RaceKey(access.accessor, conflict.accessor);
    if (interlocks_.contains(cause)) return;
    const Past* reader =
        conflict.accessor.writes() || !any_lacks_data_ ? nullptr : Find(conflict.op);
    const bool comes_from_peer = reader != nullptr && reader->awaits_peers_data &&
                                 reader->op.id.process != task_->op.id.process;
    if (comes_from_peer ||
        (reader != nullptr && (reader->lacks_tag == 0 || reader->lacks_tag == access.tag))) {
      // The first write from each site is the one that was meant; later ones belong to later steps.
      const auto [first, added] =
          suppliers_.try_emplace({conflict.op.time, access.accessor.site}, task_->op.id);
      if (first->second == task_->op.id && PutCurrentBefore(conflict.op, cause)) return;
    }
    hazards_.push_back({conflict.op, cause});
  }

  bool HasEnough(const MemoryAccess& /*access*/, Accessor /*accessor*/) const override {
    return false;
  }

  // The latest first, as it may bring the others with it. Returns whether it followed any.
  bool FollowHazards(const Task& task, Order& order) {
    std::ranges::stable_sort(hazards_, std::greater<>(), [](const Hazard& h) { return h.op.time; });
    bool followed = false;
    for (const auto& [op, cause] : hazards_) {
      const Past* past = order.Covers(op) ? nullptr : Find(op);
      // The earlier op ran first in this reading, so nothing moves it ahead of its allocations.
      const std::optional<Edge> edge =
          past != nullptr ? Allowed({past->op}, current_, cause) : std::nullopt;
      if (!edge) continue;
      order.AlsoFollow(past->point);
      followed = true;
      if (past->plain && edge->to.path.size() == 1 && MoveLastWait(*edge, op.time)) continue;
      if (IsPlain(task) && edge->from.queue && edge->from.path.size() == 1) {
        last_waits_[{edge->from.queue, edge->to.queue}] = {proposal_.with_reading.size(),
                                                           order.time()};
      }
      proposal_.with_reading.push_back(*edge);
    }
    return followed;
  }

  // If the last wait between the two queues stands after this edge's source, that wait can serve
  // both races by waiting for the later source. For one pair of queues this gives the fewest waits.
  bool MoveLastWait(const Edge& edge, Time source) {
    const auto last = last_waits_.find({edge.from.queue, edge.to.queue});
    if (last == last_waits_.end() || last->second.target < source) return false;
    Edge& old = proposal_.with_reading[last->second.edge];
    Edge moved = old;
    moved.from = edge.from;
    if (refused_.contains(moved.identity())) return false;
    if (old.from.path < edge.from.path) old = moved;
    return true;
  }

  bool PutCurrentBefore(Stamp op, FindingKey cause) {
    const Past* past = Find(op);
    const std::optional<Edge> edge =
        past != nullptr ? Allowed(current_, {past->op}, cause) : std::nullopt;
    if (!edge) return false;
    std::vector<Edge>& edges = proposal_.against_reading;
    if (edge->from.queue && edge->from.path.size() == 1) {
      // A later op of the same queue stands for the earlier ones.
      const auto [last, added] =
          last_against_.try_emplace({edge->from.queue, op.time}, edges.size());
      if (!added) {
        edges[last->second] = *edge;
        return true;
      }
    }
    edges.push_back(*edge);
    return true;
  }

  // Whether it reads shared bytes that nothing has written yet. Across processes the order of
  // reading says little, and a read is more likely to want the first write than to have to precede
  // it.
  bool AwaitsPeersData(const Task& task) {
    bool awaits = false;
    for (const MemoryAccess& access : task.accesses) {
      if (access.space.owner != SpaceId::kJobWide) continue;
      RegionIndex<TreeCell>& written = shared_writes_[access.space.number];
      if (access.accessor.writes()) {
        written.FindOrAdd(access.region);
        continue;
      }
      bool is_written = false;
      written.ForEachOverlap({access.region, overlaps_}, [&](TreeCell&) {
        is_written = true;
        return false;
      });
      awaits |= !is_written;
    }
    any_lacks_data_ |= awaits;
    return awaits;
  }

  std::optional<uint64_t> TagLackedBy(const Task& task, Time time) {
    const bool is_unwritten = unwritten_reads_.last_counted() == time;
    if (!is_unwritten && stale_reads_.last_counted() != time) return std::nullopt;
    any_lacks_data_ = true;
    if (is_unwritten) return 0;
    std::optional<uint64_t> tag;
    for (const MemoryAccess& read : task.accesses) {
      if (!read.accessor.writes() && read.tag != 0) tag = read.tag;
    }
    return tag;
  }

  const absl::flat_hash_set<EdgeIdentity>& refused_;
  const Keys& interlocks_;
  Allocations allocations_;
  Shadow shadow_;
  Findings unwritten_reads_;
  Findings stale_reads_;
  InitializationRule initialization_;
  StalenessRule staleness_;
  bool any_lacks_data_ = false;

  std::deque<Past> past_;  // In order of time.
  const Task* task_ = nullptr;
  Issued current_;
  std::vector<Hazard> hazards_;
  absl::flat_hash_map<std::pair<std::optional<QueueId>, std::optional<QueueId>>, LastWait>
      last_waits_;
  absl::flat_hash_map<std::pair<std::optional<QueueId>, Time>, size_t> last_against_;
  absl::flat_hash_map<std::pair<Time, SiteId>, OpId> suppliers_;
  // The sites of launches whose graphs wait for, or are waited for by, something outside.
  absl::flat_hash_set<SiteId> meeting_launches_;
  std::map<uint64_t, RegionIndex<TreeCell>> shared_writes_;
  geometry::OverlapCache overlaps_;
  Proposal proposal_;
};

void RemoveRepeats(std::vector<Edge>& edges) {
  absl::flat_hash_set<EdgeIdentity> seen;
  std::erase_if(edges, [&](const Edge& edge) { return !seen.insert(edge.identity()).second; });
}

}  // namespace

absl::StatusOr<Proposal> Propose(Job& job, const absl::flat_hash_set<EdgeIdentity>& refused,
                                 const Keys& interlocks) {
  job.options.tuning.fold_graphs = false;
  // Ranks that run one program are then read in step, which makes the guesses better.
  job.options.tuning.ops_per_turn = 1;
  ASSIGN_OR_RETURN(auto observed, ReadWith<Proposer>(job, job.options.tuning, refused, interlocks));
  Proposal proposal = std::move(observed.observer->proposal());
  RemoveRepeats(proposal.with_reading);
  RemoveRepeats(proposal.against_reading);
  return proposal;
}

}  // namespace racecheck::checker
