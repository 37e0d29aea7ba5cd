#include "checker/check.h"

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "checker/assemble.h"
#include "checker/draw/scenes.h"
#include "checker/explain/findings.h"
#include "checker/repair/planner.h"
#include "checker/repair/rewrite.h"
#include "checker/rules/analysis.h"
#include "checker/triage/triage.h"

namespace racecheck::checker {
namespace {

// How many ops the search for fixes may read beyond its first few readings.
constexpr uint64_t kOpBudgetOfCheck = 2'000'000;
constexpr uint64_t kOpBudgetOfRepair = 200'000'000;

struct Checked {
  report::Report report;
  std::vector<Process> processes;
  Plan plan;
};

using Keys = absl::flat_hash_set<FindingKey>;

// Whether a wait of its own could remove it. Other kinds go only with the race that causes them.
bool LacksOrder(const Finding& finding) {
  const Kind kind = finding.key.kind;
  if (kind == Kind::kAtomicOrder) return finding.witness.parties.size() == 2;
  return kind >= Kind::kUseAfterFree && kind != Kind::kUninitializedRead &&
         kind != Kind::kStaleRead;
}

// The plan without the fixes that serve only accepted findings.
Plan Narrowed(const Plan& plan, const Keys& accepted) {
  Plan narrowed{.gave_up = plan.gave_up};
  std::map<size_t, size_t> kept;
  const auto keep = [&](size_t fix) {
    const auto [entry, added] = kept.try_emplace(fix, narrowed.fixes.size());
    if (added) narrowed.fixes.push_back(plan.fixes[fix]);
    return entry->second;
  };
  for (const auto& [key, fixes] : plan.removed_by) {
    if (accepted.contains(key)) continue;
    for (const size_t fix : fixes) narrowed.removed_by[key].push_back(keep(fix));
  }
  for (size_t fix = 0; fix < plan.fixes.size(); ++fix) {
    if (!accepted.contains(plan.fixes[fix].front().cause)) keep(fix);
  }
  return narrowed;
}

// Whether the job with the plan's edges lacks what the plan removes, and has nothing new.
absl::StatusOr<bool> Holds(const Plan& plan, const Job& job, const Analysis& original) {
  const auto rewritten = WithEdges(job.inputs, original.reading.processes, plan.AllEdges());
  if (!rewritten.ok()) return rewritten.status();
  std::vector<const trace::Input*> inputs;
  for (const std::unique_ptr<trace::Input>& input : *rewritten) inputs.push_back(input.get());
  Job repaired{inputs, job.options, job.catalog};
  const absl::StatusOr<Analysis> analysis = Analyze(repaired);
  if (!analysis.ok()) return analysis.status();
  return std::ranges::all_of(analysis->findings.all(), [&](const Finding& left) {
    const Finding* known = original.findings.Find(left.key);
    return known != nullptr && left.severity <= known->severity &&
           !plan.removed_by.contains(left.key);
  });
}

absl::StatusOr<Plan> PlanFixes(const Job& job, const Analysis& analysis,
                               std::span<const report::Finding> explained, uint64_t op_budget) {
  Keys accepted;
  bool worth_a_search = false;
  for (size_t i = 0; i < explained.size(); ++i) {
    const Finding& finding = analysis.findings.all()[i];
    if (explained[i].has_accepted_by()) {
      accepted.insert(finding.key);
    } else {
      worth_a_search |= LacksOrder(finding);
    }
  }
  if (accepted.empty()) return PlanRepair(job, analysis, op_budget);
  if (!worth_a_search) return Plan();
  absl::StatusOr<Plan> whole = PlanRepair(job, analysis, op_budget);
  if (!whole.ok()) return whole;
  Plan narrowed = Narrowed(*whole, accepted);
  if (narrowed.fixes.empty() || narrowed.fixes.size() == whole->fixes.size()) return narrowed;
  // The fixes were proved together, so a part of them needs its own proof.
  const absl::StatusOr<bool> holds = Holds(narrowed, job, analysis);
  if (!holds.ok()) return holds.status();
  if (*holds) return narrowed;
  return whole;
}

absl::StatusOr<Checked> Run(std::span<const trace::Input* const> inputs, const Options& options,
                            std::optional<uint64_t> op_budget) {
  Catalog catalog;
  Job job{inputs, options, catalog};
  const absl::StatusOr<Analysis> analysis = Analyze(job);
  if (!analysis.ok()) return analysis.status();
  auto findings = ExplainFindings(job, *analysis);
  if (!findings.ok()) return findings.status();

  report::Report report;
  const Triage accepts_nothing;
  (options.triage != nullptr ? *options.triage : accepts_nothing).Apply(*findings, report);
  absl::StatusOr<Plan> plan = op_budget ? PlanFixes(job, *analysis, *findings, *op_budget) : Plan();
  if (!plan.ok()) return plan.status();
  if (options.draw_scenes) {
    absl::Status drawn =
        AddScenes(job, *analysis, *plan, ReadingOrder(analysis->findings.all(), *plan), *findings);
    if (!drawn.ok()) return drawn;
  }
  Assemble(job, *analysis, std::move(*findings), *plan, report);
  return Checked{std::move(report), analysis->reading.processes, std::move(*plan)};
}

}  // namespace

absl::StatusOr<report::Report> Check(std::span<const trace::Input* const> inputs,
                                     const Options& options) {
  absl::StatusOr<Checked> checked =
      Run(inputs, options, options.propose_fixes ? std::optional(kOpBudgetOfCheck) : std::nullopt);
  if (!checked.ok()) return checked.status();
  return std::move(checked->report);
}

absl::StatusOr<Repaired> Repair(std::span<const trace::Input* const> inputs,
                                const Options& options) {
  absl::StatusOr<Checked> checked = Run(inputs, options, kOpBudgetOfRepair);
  if (!checked.ok()) return checked.status();
  auto repaired = WithEdges(inputs, checked->processes, checked->plan.AllEdges());
  if (!repaired.ok()) return repaired.status();
  return Repaired{std::move(checked->report), std::move(*repaired)};
}

}  // namespace racecheck::checker
