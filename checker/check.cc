#include "checker/check.h"

#include <memory>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "checker/assemble.h"
#include "checker/draw/scenes.h"
#include "checker/explain/findings.h"
#include "checker/repair/planner.h"
#include "checker/repair/rewrite.h"
#include "checker/repair/sample.h"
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

absl::flat_hash_set<FindingKey> AcceptedKeys(const Analysis& analysis,
                                             std::span<const report::Finding> explained) {
  absl::flat_hash_set<FindingKey> accepted;
  for (size_t i = 0; i < explained.size(); ++i) {
    if (explained[i].has_accepted_by()) accepted.insert(analysis.findings.all()[i].key);
  }
  return accepted;
}

// What the fixes are for.
enum class Fixes : uint8_t { kNone, kToReport, kToApply };

absl::StatusOr<Plan> PlanFixes(const Job& job, const Analysis& analysis, const Keys& accepted,
                               Fixes fixes) {
  if (fixes == Fixes::kNone) return Plan();
  if (fixes == Fixes::kToApply) return PlanRepair(job, analysis, accepted, kOpBudgetOfRepair);
  if (std::optional<Plan> plan = PlanFromSample(job, analysis, accepted, kOpBudgetOfCheck)) {
    return *std::move(plan);
  }
  return PlanRepair(job, analysis, accepted, kOpBudgetOfCheck);
}

absl::StatusOr<Checked> Run(std::span<const trace::Input* const> inputs, const Options& options,
                            Fixes fixes) {
  Catalog catalog;
  Job job{inputs, options, catalog};
  const absl::StatusOr<Analysis> analysis = Analyze(job);
  if (!analysis.ok()) return analysis.status();
  const Job to_mend = job;
  // What has been found is worth the little memory that explaining it takes.
  job.options.memory_is_short = nullptr;
  auto findings = ExplainFindings(job, *analysis);
  if (!findings.ok()) return findings.status();

  report::Report report;
  const Triage accepts_nothing;
  (options.triage != nullptr ? *options.triage : accepts_nothing).Apply(*findings, report);
  absl::StatusOr<Plan> plan =
      PlanFixes(to_mend, *analysis, AcceptedKeys(*analysis, *findings), fixes);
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
      Run(inputs, options, options.propose_fixes ? Fixes::kToReport : Fixes::kNone);
  if (!checked.ok()) return checked.status();
  return std::move(checked->report);
}

absl::StatusOr<Repaired> Repair(std::span<const trace::Input* const> inputs,
                                const Options& options) {
  absl::StatusOr<Checked> checked = Run(inputs, options, Fixes::kToApply);
  if (!checked.ok()) return checked.status();
  auto repaired = WithEdges(inputs, checked->processes, checked->plan.AllEdges());
  if (!repaired.ok()) return repaired.status();
  return Repaired{std::move(checked->report), std::move(*repaired)};
}

}  // namespace racecheck::checker
