#include "checker/repair/planner.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "checker/repair/early_waits.h"
#include "checker/repair/outcome.h"
#include "checker/repair/proposer.h"
#include "checker/repair/rewrite.h"
#include "common/status.h"

namespace racecheck::checker {
namespace {

// Readings allowed whatever their size, and the least that one counts for against the budget.
constexpr uint64_t kFreeReadings = 6;
constexpr uint64_t kLeastOpsPerReading = 2000;
// Pruning reads the job once for each fix, which would be quadratic where fixes grow with the job.
constexpr size_t kMostFixesToPrune = 32;

std::vector<Fix> BySites(const std::vector<Edge>& edges) {
  std::vector<Fix> fixes;
  std::map<std::tuple<SiteId, SiteId, bool>, size_t> index;
  for (const Edge& edge : edges) {
    const auto [entry, added] =
        index.try_emplace({edge.from.site, edge.to.site, edge.graph_id != 0}, fixes.size());
    if (added) fixes.emplace_back();
    fixes[entry->second].push_back(edge);
  }
  return fixes;
}

Fix Flipped(Fix fix) {
  for (Edge& edge : fix) edge = edge.Flipped();
  return fix;
}

// After an error, which `status_` keeps, nothing more is read or accepted.
class Planner {
 public:
  Planner(const Job& job, const Analysis& original, const Exemptions& exempt, uint64_t op_budget)
      : job_(job),
        processes_(original.reading.processes),
        exempt_(exempt),
        original_(original, exempt),
        current_(original_),
        readings_left_(kFreeReadings +
                       op_budget / std::max(original.reading.counts.all, kLeastOpsPerReading)) {}

  absl::StatusOr<Plan> Run() {
    MendEarlyWaits();
    while (true) {
      const std::vector<Edge> proposed = NextEdges();
      if (proposed.empty()) break;
      Consider(proposed);
    }
    const bool gave_up = gave_up_;
    DropEdgesForExempt();
    // What is left of a large trace's free readings is not worth spending on polish.
    readings_left_ -= std::min(readings_left_, kFreeReadings - 2);
    Plan plan = Prune();
    plan.gave_up = gave_up;
    plan.unreadable = unreadable_;
    if (!status_.ok()) return status_;
    return plan;
  }

 private:
  // Calls `read` with the job plus `edges`. Nothing if the budget is spent or on an error.
  template <class T, class Read>
  std::optional<T> ReadWithEdges(const std::vector<Edge>& edges, Read read) {
    gave_up_ |= readings_left_ == 0;
    if (readings_left_ == 0 || !status_.ok()) return std::nullopt;
    --readings_left_;
    const auto rewritten = WithEdges(job_.inputs, processes_, edges);
    status_ = rewritten.status();
    if (!status_.ok()) return std::nullopt;
    std::vector<const trace::Input*> inputs;
    for (const std::unique_ptr<trace::Input>& input : *rewritten) inputs.push_back(input.get());
    Job job{inputs, job_.options, job_.catalog};
    absl::StatusOr<T> result = read(job);
    // The job itself has been read, so edges that take it past a limit are merely of no use.
    const std::atomic<bool>* memory_is_short = job.options.memory_is_short;
    if (memory_is_short != nullptr && *memory_is_short) result = absl::CancelledError();
    gave_up_ |= !result.ok();
    if (edges.empty() && !result.ok() && !absl::IsCancelled(result.status()))
      unreadable_ = std::string(result.status().message());
    return result.ok() ? std::optional<T>(*std::move(result)) : std::nullopt;
  }

  std::optional<Outcome> CheckWith(const std::vector<Edge>& edges) {
    return ReadWithEdges<Outcome>(edges, [&](Job& job) -> absl::StatusOr<Outcome> {
      ASSIGN_OR_RETURN(const Analysis analysis, Analyze(job));
      return Outcome(analysis, exempt_);
    });
  }

  // Such a wait is harmless on the first pass of a loop, so its edge must be seen to cure
  // something.
  void MendEarlyWaits() {
    const auto is_early = [](const auto& f) { return f.first.kind == Kind::kUnrecordedEvent; };
    if (!original_.has_hazard || std::ranges::none_of(original_.findings, is_early)) return;
    const auto edges = ReadWithEdges<std::vector<Edge>>({}, ProposeForEarlyWaits);
    if (edges && !edges->empty() && Accept(*edges) && current_.findings == original_.findings) {
      accepted_.clear();
      current_ = original_;
    }
  }

  // Races come first, since their edges usually put the layers in order too.
  std::vector<Edge> NextEdges() {
    if (current_.has_hazard) {
      std::optional<Proposal> proposal = ReadWithEdges<Proposal>(
          accepted_, [&](Job& job) { return Propose(job, tried_, exempt_.interlocks); });
      if (!proposal) return {};
      gave_up_ |= proposal->ran_out_of_room;
      if (proposal->ran_out_of_room) return {};
      if (!proposal->against_reading.empty()) return std::move(proposal->against_reading);
      if (!proposal->with_reading.empty()) return std::move(proposal->with_reading);
    }
    std::vector<Edge> edges;
    for (const Edge& edge : current_.layer_edges) {
      if (tried_.insert(edge.identity()).second) edges.push_back(edge);
    }
    return edges;
  }

  bool Accept(const std::vector<Edge>& edges) {
    if (std::ranges::any_of(edges, &Edge::OutrunsAllocation)) return false;
    std::vector<Edge> all = accepted_;
    all.insert(all.end(), edges.begin(), edges.end());
    std::optional<Outcome> outcome = CheckWith(all);
    if (!outcome || !outcome->IsNoWorseThan(original_)) return false;
    accepted_ = std::move(all);
    current_ = std::move(*outcome);
    return true;
  }

  // An edge can close a cycle or expose a stale write. Takes the harmless ones, in ever smaller
  // lots, and tries the rest the other way round.
  void Consider(const std::vector<Edge>& edges) {
    if (!Accept(edges)) {
      std::vector<Fix> fixes = BySites(edges);
      if (fixes.size() > 1) std::erase_if(fixes, [&](const Fix& fix) { return Accept(fix); });
      std::erase_if(fixes, [&](const Fix& fix) { return Accept(Flipped(fix)); });
      for (const Fix& fix : fixes) {
        if (fix.size() == 1 || 4 * fix.size() > readings_left_) continue;
        for (size_t i = 0; i < fix.size(); ++i) {
          if (!Accept({fix[i]})) Accept({fix[i].Flipped()});
        }
      }
    }
    if (!current_.needs_edges()) return;
    for (const Edge& edge : edges) tried_.insert(edge.identity());
  }

  void DropEdgesForExempt() {
    std::vector<Edge> rest = accepted_;
    if (std::erase_if(rest, [&](const Edge& edge) { return exempt_.contains(edge.cause); }) == 0)
      return;
    std::optional<Outcome> outcome = CheckWith(rest);
    if (!outcome || !outcome->IsNoWorseThan(current_)) return;
    accepted_ = std::move(rest);
    current_ = std::move(*outcome);
  }

  // Leaves out each fix in turn. One that is not missed goes, and the findings that come back
  // without the others are theirs.
  Plan Prune() {
    Plan plan{BySites(accepted_)};
    if (current_.findings == original_.findings) return {};
    std::vector<std::map<FindingKey, Severity>> without(plan.fixes.size());
    const size_t to_try = plan.fixes.size() <= kMostFixesToPrune ? plan.fixes.size() : 0;
    for (size_t i = to_try; plan.fixes.size() > 1 && readings_left_ > 0 && i-- > 0;) {
      Fix left_out = std::exchange(plan.fixes[i], {});
      std::optional<Outcome> outcome = CheckWith(plan.AllEdges());
      if (outcome && outcome->IsNoWorseThan(current_)) {
        current_ = std::move(*outcome);
        plan.fixes.erase(plan.fixes.begin() + static_cast<ptrdiff_t>(i));
        without.erase(without.begin() + static_cast<ptrdiff_t>(i));
        continue;
      }
      plan.fixes[i] = std::move(left_out);
      if (outcome) without[i] = std::move(outcome->findings);
    }
    Credit(without, plan);
    return plan;
  }

  // Gives each finding that is gone the fixes that it comes back without, or that were made for it.
  // Where the budget or another fix hides that, it gets the likeliest: the fixes are checked
  // together in any case.
  void Credit(const std::vector<std::map<FindingKey, Severity>>& without, Plan& plan) const {
    std::map<FindingKey, std::vector<size_t>> needed;
    std::map<SiteId, size_t> last_to;
    for (size_t i = 0; i < plan.fixes.size(); ++i) {
      const Edge& edge = plan.fixes[i].front();
      last_to[edge.to.site] = i;
      if (without[i].empty()) needed[edge.cause].push_back(i);
      for (const auto& [key, severity] : without[i]) needed[key].push_back(i);
    }
    for (const auto& [key, severity] : original_.findings) {
      if (current_.findings.contains(key)) continue;
      std::vector<size_t>& fixes = plan.removed_by[key] = std::move(needed[key]);
      const size_t likeliest = std::max(last_to[key.low], last_to[key.high]);
      if (fixes.empty()) fixes.push_back(likeliest);
    }
  }

  const Job& job_;
  std::span<const Process> processes_;
  const Exemptions& exempt_;
  const Outcome original_;
  Outcome current_;
  std::vector<Edge> accepted_;
  absl::flat_hash_set<EdgeIdentity> tried_;
  uint64_t readings_left_;
  bool gave_up_ = false;
  std::string unreadable_;
  absl::Status status_;
};

}  // namespace

std::vector<Edge> Plan::AllEdges() const {
  std::vector<Edge> edges;
  for (const Fix& fix : fixes) edges.insert(edges.end(), fix.begin(), fix.end());
  return edges;
}

absl::StatusOr<Plan> PlanRepair(const Job& job, const Analysis& original, const Exemptions& exempt,
                                uint64_t op_budget) {
  return Planner(job, original, exempt, op_budget).Run();
}

}  // namespace racecheck::checker
