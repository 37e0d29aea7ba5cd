#include "checker/draw/scenes.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "checker/explain/describer.h"
#include "checker/explain/timeline.h"
#include "common/status.h"

namespace racecheck::checker {
namespace {

constexpr size_t kMaxScenes = 500;
constexpr uint64_t kLookAhead = 2000;
constexpr ptrdiff_t kOpsBefore = 2;
constexpr ptrdiff_t kOpsAfter = 1;
constexpr size_t kMaxHops = 6;
constexpr size_t kMaxArrowsPerOp = 3;

// A moment that has an op.
struct Sighting {
  Time time = kNoTime;
  uint64_t ops_before = 0;
  bool finish = false;
  bool sync = false;
};

// The ops of one queue, of the graphs and phases that it launches, or of a process's that have no
// queue.
struct Line {
  using Key = std::tuple<uint32_t, std::optional<QueueId>, bool>;
  static Key KeyOf(const OpInfo& op) { return {op.id.process, op.queue, op.graph || op.is_phase}; }

  auto Find(Time time) const { return std::ranges::lower_bound(kept, time, {}, &Sighting::time); }

  uint32_t number = 0;
  uint64_t ops = 0;
  std::vector<Sighting> kept;
};

// A Timeline, with its moments sorted into lines.
class Surroundings : public Observer {
 public:
  explicit Surroundings(std::span<const std::pair<Time, Time>> pairs) : timeline_(pairs) {}

  void OnStep(const Step& step, Order& order) override {
    timeline_.OnStep(step, order);
    const Task* task = step.task;
    const Moment* moment = timeline_.At(order.time());
    const bool kept = moment != nullptr && moment->op;
    if (task == nullptr && !kept) return;
    const auto [entry, added] = lines_.try_emplace(Line::KeyOf(task ? task->op : *moment->op));
    Line& line = entry->second;
    if (added) line.number = static_cast<uint32_t>(lines_.size());
    if (kept) {
      const bool sync = task == nullptr || (task->action != trace::Action::kNone && !task->opaque &&
                                            task->accesses.empty());
      line.kept.push_back({order.time(), line.ops, task == nullptr, sync});
    }
    if (task != nullptr) ++line.ops;
  }

  bool satisfied() const override { return timeline_.satisfied(); }

  Timeline& timeline() { return timeline_; }
  // `op` is a kept moment's.
  const Line& LineOf(const OpInfo& op) const { return lines_.at(Line::KeyOf(op)); }
  const absl::flat_hash_map<Line::Key, Line>& lines() const { return lines_; }

 private:
  Timeline timeline_;
  absl::flat_hash_map<Line::Key, Line> lines_;
};

// The times of the finding's ops that ran, and of the op that an unchecked one runs beside.
std::vector<Time> TimesOf(const Witness& witness) {
  std::vector<Time> times;
  for (const Party& party : witness.parties) {
    if (party.time == kNoTime) return {};
    times.push_back(party.time);
  }
  if (witness.unordered_with != kNoTime) times.push_back(witness.unordered_with);
  return times;
}

class Painter {
 public:
  Painter(Surroundings& surroundings, const Describer& describer)
      : surroundings_(surroundings), timeline_(surroundings.timeline()), describer_(describer) {}

  report::Scene Paint(const Finding& finding, const Plan& plan) && {
    AddRegions(finding.witness);
    const std::vector<Time> parties = TimesOf(finding.witness);
    if (parties.empty() || !std::ranges::all_of(parties, [&](Time t) { return HasOp(t); })) {
      return std::move(scene_);
    }
    for (const Time party : parties) AddNeighbours(party);
    const auto [early, late] = std::minmax(parties.front(), parties.back());
    std::optional<Time> common;
    std::optional<std::pair<Time, Time>> missing;
    if (early != late) {
      common = timeline_.LastCommon(early, late);
      // A stale read follows its write, and a free may come before a use or beside it.
      scene_.set_unordered(common ? *common != early
                                  : finding.key.kind != Kind::kStaleRead &&
                                        (!timeline_.lost_track() ||
                                         FamilyOf(finding.key.kind) != Family::kLifetime));
      for (const Time party : parties) {
        if (common && *common != party) AddChain(*common, party);
      }
      missing = FindMissingWait(finding, plan, early, late);
    }
    const bool is_direct = missing.has_value();
    if (!is_direct && early != late) missing = OrderGivenByFixes(finding, plan, early, late);
    if (missing) times_.insert({missing->first, missing->second});
    AddWaitsAmongNodes();

    for (const Time time : times_) AddNode(time);
    for (const auto& [ends, via] : arrows_) SetArrow(*scene_.add_arrows(), ends, via);
    for (const Time party : parties) scene_.add_parties(NodeAt(party));
    if (scene_.unordered() && common && times_.contains(*common))
      scene_.set_last_common(NodeAt(*common));
    if (missing) SetArrow(*scene_.mutable_missing(), *missing, is_direct ? "" : "...");
    return std::move(scene_);
  }

 private:
  bool HasOp(Time time) const { return timeline_.At(time) != nullptr && timeline_.At(time)->op; }
  const OpInfo& OpAt(Time time) const { return *timeline_.At(time)->op; }

  // The ops that a moment directly waits for, looking through meeting points.
  std::vector<Hop> WaitsOf(Time time) const {
    constexpr size_t kMaxLooks = 64;
    const Moment* target = timeline_.At(time);
    std::vector<std::pair<Time, Via>> open(target->predecessors.begin(),
                                           target->predecessors.end());
    std::vector<Hop> waits;
    for (size_t i = 0; i < open.size() && i < kMaxLooks; ++i) {
      const auto [earlier, via] = open[i];
      const Moment* source = timeline_.At(earlier);
      if (source == nullptr) continue;
      if (source->op) {
        if (IsWait(via)) waits.push_back({source, target, via});
        continue;
      }
      for (const auto& [next, inner] : source->predecessors) {
        open.emplace_back(next, IsWait(via) ? via : inner);
      }
    }
    return waits;
  }

  void AddArrow(const Hop& hop) {
    times_.insert({hop.from->time, hop.to->time});
    const bool along_line =
        hop.to->op->is_in_line() && Line::KeyOf(*hop.from->op) == Line::KeyOf(*hop.to->op);
    if (!along_line) arrows_[{hop.from->time, hop.to->time}] = Name(hop.via);
  }

  // What the host issued an op behind is shown only as part of a chain.
  void AddWaitsOf(Time time) {
    times_.insert(time);
    size_t added = 0;
    for (const Hop& hop : WaitsOf(time)) {
      if (hop.via != Via::kIssuer && added++ < kMaxArrowsPerOp) AddArrow(hop);
    }
  }

  void AddNeighbours(Time party) {
    const Line& line = surroundings_.LineOf(OpAt(party));
    const auto own = line.Find(party);
    if (OpAt(party).is_in_line()) {
      const auto first = own - std::min(kOpsBefore, own - line.kept.begin());
      for (auto it = first; it <= own; ++it) AddWaitsOf(it->time);
      for (auto it = own; it != line.kept.end() && it - own <= kOpsAfter; ++it)
        times_.insert(it->time);
      return;
    }
    AddWaitsOf(party);
    size_t added = 0;
    for (auto it = own; it != line.kept.end() && it->time <= After(party, kLookAhead); ++it) {
      for (const Hop& hop : WaitsOf(it->time)) {
        if (hop.from->time == party && added++ < kMaxArrowsPerOp) AddArrow(hop);
      }
    }
  }

  // Without these, two ops that are shown could look unordered when one waits for the other.
  void AddWaitsAmongNodes() {
    for (const Time time : times_) {
      for (const Hop& hop : WaitsOf(time)) {
        if (hop.via != Via::kIssuer && times_.contains(hop.from->time)) AddArrow(hop);
      }
    }
  }

  // Of a long chain, the first hop and the last few.
  void AddChain(Time from, Time to) {
    std::vector<Hop> hops = timeline_.ChainBetween(from, to);
    if (hops.size() > kMaxHops) {
      hops.erase(hops.begin() + 1, hops.end() - (kMaxHops - 2));
      arrows_[{hops[0].to->time, hops[1].from->time}] = "...";
    }
    for (const Hop& hop : hops) AddArrow(hop);
  }

  // The kept moment that an end of `edge` names, on the queue of `party` and nearest to it. Only
  // the party itself will do where ops do not run in line.
  std::optional<Time> Locate(const Edge& edge, const End& end, Time party) const {
    const OpInfo& op = OpAt(party);
    if (end.process != op.id.process) return std::nullopt;
    if (edge.graph_id != 0) {
      const bool same = op.graph && op.graph->graph_id == edge.graph_id &&
                        op.position_in_graph == end.path.back();
      return same ? std::optional(party) : std::nullopt;
    }
    if (end.queue != op.queue) return std::nullopt;
    if (end.path.front() == op.id.position) return party;
    const auto line = surroundings_.lines().find(Line::Key{end.process, end.queue, false});
    if (!end.queue || line == surroundings_.lines().end()) return std::nullopt;
    const auto position = [&](const Sighting& seen) { return OpAt(seen.time).id.position; };
    const auto found = std::ranges::lower_bound(line->second.kept, end.path.front(), {}, position);
    if (found == line->second.kept.end() || position(*found) != end.path.front())
      return std::nullopt;
    return found->time;
  }

  // An edge that leaves one op's queue at or after it, and reaches the other's at or before it.
  std::optional<std::pair<Time, Time>> FindMissingWait(const Finding& finding, const Plan& plan,
                                                       Time a, Time b) const {
    const auto fixes = plan.removed_by.find(finding.key);
    if (fixes == plan.removed_by.end()) return std::nullopt;
    for (const size_t fix : fixes->second) {
      for (const Edge& edge : plan.fixes[fix]) {
        for (const auto& [first, second] : {std::pair(a, b), std::pair(b, a)}) {
          const std::optional<Time> from = Locate(edge, edge.from, first);
          if (!from || *from < first) continue;
          const std::optional<Time> to = Locate(edge, edge.to, second);
          if (to && *to <= second) return std::pair(*from, *to);
        }
      }
    }
    return std::nullopt;
  }

  // For fixes that order the two by way of other ops. The one whose queue they leave goes first.
  std::optional<std::pair<Time, Time>> OrderGivenByFixes(const Finding& finding, const Plan& plan,
                                                         Time early, Time late) const {
    const auto fixes = plan.removed_by.find(finding.key);
    if (fixes == plan.removed_by.end()) return std::nullopt;
    const auto is_at = [&](const End& end, Time time) {
      const OpInfo& op = OpAt(time);
      return end.process == op.id.process &&
             (end.queue ? end.queue == op.queue : end.site == op.site);
    };
    int votes = 0;
    for (const size_t fix : fixes->second) {
      for (const Edge& edge : plan.fixes[fix]) {
        votes += is_at(edge.from, early) || is_at(edge.to, late) ? 1 : 0;
        votes -= is_at(edge.from, late) || is_at(edge.to, early) ? 1 : 0;
      }
    }
    return votes >= 0 ? std::pair(early, late) : std::pair(late, early);
  }

  void AddNode(Time time) {
    const OpInfo& op = OpAt(time);
    const Line& line = surroundings_.LineOf(op);
    const Sighting& seen = *line.Find(time);
    report::Scene::Node& node = *scene_.add_nodes();
    *node.mutable_op() = describer_.Describe(op);
    node.set_finish(seen.finish);
    node.set_sync(seen.sync);
    node.set_line(line.number);
    node.set_in_line(op.is_in_line());
    node.set_ops_before(seen.ops_before);
  }

  uint32_t NodeAt(Time time) const { return std::distance(times_.begin(), times_.find(time)); }

  void SetArrow(report::Scene::Arrow& arrow, std::pair<Time, Time> ends,
                const std::string& via) const {
    arrow.set_from(NodeAt(ends.first));
    arrow.set_to(NodeAt(ends.second));
    arrow.set_via(via);
  }

  // Where the finding's buffer, that of its first op that has one, begins.
  std::optional<geometry::Address> BaseOf(const Witness& witness) const {
    for (const Party& party : witness.parties) {
      if (party.buffer) return party.buffer->base;
      const Task* task = party.op_known ? nullptr : timeline_.TaskAt(party.time);
      if (task == nullptr) continue;
      for (const MemoryAccess& each : task->accesses) {
        if (each.buffer && each.space.number == witness.space && each.region == party.region)
          return each.buffer->info.base;
      }
    }
    return std::nullopt;
  }

  void AddRegions(const Witness& witness) {
    std::optional<geometry::Address> lowest;
    for (const Party& party : witness.parties) {
      if (party.region)
        lowest = std::min(lowest.value_or(party.region->start), party.region->start);
    }
    if (!lowest) return;
    const geometry::Address origin = BaseOf(witness).value_or(*lowest);
    const auto narrow = [](geometry::Address value) {
      return static_cast<int64_t>(std::clamp<geometry::Address>(value, INT64_MIN, INT64_MAX));
    };
    for (uint32_t i = 0; i < witness.parties.size(); ++i) {
      const std::optional<geometry::Region>& region = witness.parties[i].region;
      if (!region) continue;
      report::Scene::Region& out = *scene_.add_regions();
      out.set_op(i);
      out.set_start(narrow(region->start - origin));
      out.set_run_bytes(narrow(region->run_bytes));
      for (const geometry::Axis& axis : region->axes) {
        report::Scene::Axis& added = *out.add_axes();
        added.set_count(axis.count);
        added.set_stride_bytes(axis.stride_bytes);
      }
    }
  }

  const Surroundings& surroundings_;
  Timeline& timeline_;
  const Describer& describer_;
  std::set<Time> times_;
  std::map<std::pair<Time, Time>, std::string> arrows_;
  report::Scene scene_;
};

}  // namespace

absl::Status AddScenes(Job& job, const Analysis& analysis, const Plan& plan,
                       std::span<const size_t> order, std::span<report::Finding> explained) {
  std::vector<size_t> chosen(order.begin(), order.end());
  Keys causes;
  for (const Fix& fix : plan.fixes) causes.insert(fix.front().cause);
  std::ranges::stable_sort(chosen, {}, [&](size_t i) {
    const FindingKey key = analysis.findings.all()[i].key;
    const bool follows = plan.removed_by.contains(key) && !causes.contains(key);
    return std::pair(explained[i].has_accepted_by(), follows);
  });
  chosen.resize(std::min(chosen.size(), kMaxScenes));

  std::vector<std::pair<Time, Time>> pairs;
  for (const size_t i : chosen) {
    const std::vector<Time> times = TimesOf(analysis.findings.all()[i].witness);
    if (!times.empty()) pairs.emplace_back(times.front(), times.back());
    for (const Time time : times) pairs.emplace_back(time, After(time, kLookAhead));
  }
  auto surroundings = std::make_unique<Surroundings>(pairs);
  if (!pairs.empty()) {
    ASSIGN_OR_RETURN(auto observed, ReadWith<Surroundings>(job, pairs));
    surroundings = std::move(observed.observer);
  }
  const Describer describer(job.catalog, analysis.reading.processes);
  for (const size_t i : chosen) {
    *explained[i].mutable_scene() =
        Painter(*surroundings, describer).Paint(analysis.findings.all()[i], plan);
  }
  return absl::OkStatus();
}

}  // namespace racecheck::checker
