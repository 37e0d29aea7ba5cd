#include "checker/repair/iterations.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "checker/schedule/pass.h"

namespace racecheck::checker {
namespace {

constexpr size_t kEdgesCompared = 8;

std::span<const Edge> ComparedEdges(const Fix& fix) {
  const auto is_plain = [](const Edge& edge) {
    return edge.graph_id == 0 && edge.from.path.size() == 1 && edge.to.path.size() == 1;
  };
  const auto edges = std::span(fix).first(std::min(fix.size(), kEdgesCompared));
  return std::ranges::all_of(edges, is_plain) ? edges : std::span<const Edge>();
}

// Where the sites of some edges run, on their queues.
class Runs : public Observer {
 public:
  explicit Runs(std::span<const Fix> fixes) {
    for (const Fix& fix : fixes) {
      for (const Edge& edge : ComparedEdges(fix)) {
        for (const End* end : {&edge.from, &edge.to}) {
          positions_[KeyOf(*end)];
          awaited_.emplace(end->process, end->path.front());
        }
      }
    }
  }

  void OnStep(const Step& step, Order& /*order*/) override {
    if (step.task == nullptr || step.task->op.graph) return;
    const OpInfo& op = step.task->op;
    const auto runs = positions_.find({op.id.process, op.site, op.queue});
    if (runs == positions_.end()) return;
    // Ops with no queue may run in any order.
    runs->second.insert(std::ranges::upper_bound(runs->second, op.id.position), op.id.position);
    awaited_.erase({op.id.process, op.id.position});
  }

  bool satisfied() const override { return awaited_.empty(); }

  // How many runs of the end's site stand before that position.
  int64_t Before(const End& end, uint64_t position) const {
    const std::vector<uint64_t>& runs = positions_.at(KeyOf(end));
    return std::ranges::lower_bound(runs, position) - runs.begin();
  }
  int64_t Before(const End& end) const { return Before(end, end.path.front()); }
  uint64_t First(const End& end) const { return positions_.at(KeyOf(end)).front(); }

 private:
  using Key = std::tuple<uint32_t, SiteId, std::optional<QueueId>>;
  static Key KeyOf(const End& end) { return {end.process, end.site, end.queue}; }

  std::map<Key, std::vector<uint64_t>> positions_;
  std::set<std::pair<uint32_t, uint64_t>> awaited_;
};

// What `of` gives for every edge, if that is the same and not negative.
template <class Of>
std::optional<uint64_t> Constant(std::span<const Edge> edges, const Of& of) {
  const int64_t first = of(edges.front());
  const bool holds = std::ranges::all_of(edges, [&](const Edge& e) { return of(e) == first; });
  return holds && first >= 0 ? std::optional<uint64_t>(first) : std::nullopt;
}

Iteration IterationOf(std::span<const Edge> edges, const Runs& runs) {
  using enum Iteration::Kind;
  const auto later_runs = [&](const Edge& edge) -> int64_t {
    if (edge.from.process != edge.to.process) return -1;
    return runs.Before(edge.from, edge.to.path.front()) - runs.Before(edge.from) - 1;
  };
  const auto repeats = [&](const Edge& edge) {
    return runs.Before(edge.from) > 0 || runs.Before(edge.to) > 0 || later_runs(edge) > 0;
  };
  if (std::ranges::none_of(edges, repeats)) return {};
  const Edge& first = edges.front();
  const std::optional<uint64_t> back =
      Constant(edges, [&](const Edge& e) { return runs.Before(e.to) - runs.Before(e.from); });
  const std::optional<uint64_t> skipped = Constant(edges, later_runs);
  // With one edge, any two numbers have a constant difference.
  const bool waiter_leads = runs.First(first.to) <= runs.First(first.from);
  if (back && (skipped ? *back == *skipped + (waiter_leads ? 1 : 0) : edges.size() > 1))
    return {kBack, *back};
  if (skipped) return {kLatest, *skipped};
  return {kNumbered, static_cast<uint64_t>(runs.Before(first.from) + 1),
          static_cast<uint64_t>(runs.Before(first.to) + 1)};
}

}  // namespace

std::vector<Iteration> IterationsOf(Job job, std::span<const Fix> fixes) {
  std::vector<Iteration> iterations(fixes.size());
  if (Runs(fixes).satisfied()) return iterations;
  const absl::StatusOr<Observed<Runs>> observed = ReadWith<Runs>(job, fixes);
  if (!observed.ok() || !observed->observer->satisfied()) return iterations;
  for (size_t i = 0; i < fixes.size(); ++i) {
    const std::span<const Edge> edges = ComparedEdges(fixes[i]);
    if (!edges.empty()) iterations[i] = IterationOf(edges, *observed->observer);
  }
  return iterations;
}

}  // namespace racecheck::checker
