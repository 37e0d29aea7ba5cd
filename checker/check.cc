#include "checker/check.h"

#include <optional>
#include <utility>

#include "checker/assemble.h"
#include "checker/draw/scenes.h"
#include "checker/explain/findings.h"
#include "checker/repair/interlocks.h"
#include "checker/repair/planner.h"
#include "checker/repair/rewrite.h"
#include "checker/repair/sample.h"
#include "checker/report/enums.h"
#include "checker/rules/observed_order.h"
#include "checker/triage/triage.h"
#include "common/dcheck.h"
#include "common/status.h"

namespace racecheck::checker {
namespace {

// How many ops the search for fixes may read beyond its first few readings.
constexpr uint64_t kOpBudgetOfCheck = 2'000'000;
constexpr uint64_t kOpBudgetOfRepair = 200'000'000;

struct Checked {
  report::Report report;
  std::vector<Process> processes;
  Plan plan;
  bool flooded = false;
};

// Those that are accepted, and those that the host may order already. A wait for one of the latter
// could run against that order, and hang.
Keys NotToFix(const Analysis& analysis, std::span<const report::Finding> explained) {
  Keys keys;
  for (size_t i = 0; i < explained.size(); ++i) {
    const Finding& finding = analysis.findings.all()[i];
    if (explained[i].has_accepted_by() || RestsOnObservedOrder(finding.witness.doubt)) {
      keys.insert(finding.key);
    }
  }
  return keys;
}

// What the fixes are for.
enum class Fixes : uint8_t { kNone, kToReport, kToApply };

absl::StatusOr<Plan> PlanFixes(const Job& job, const Analysis& analysis, const Exemptions& exempt,
                               Fixes fixes) {
  // A finding that was left out may be an interlock, which no fix may remove.
  if (fixes == Fixes::kNone || analysis.findings.flooded()) return Plan();
  if (fixes == Fixes::kToApply) return PlanRepair(job, analysis, exempt, kOpBudgetOfRepair);
  if (std::optional<Plan> plan = PlanFromSample(job, analysis, exempt, kOpBudgetOfCheck)) {
    return *std::move(plan);
  }
  return PlanRepair(job, analysis, exempt, kOpBudgetOfCheck);
}

// Fingerprints are known only once findings have been explained.
absl::Status MakeCertain(Job job, const Settlements& settlements, Analysis& analysis) {
  if (settlements.empty()) return absl::OkStatus();
  job.options.memory_is_short = nullptr;
  ASSIGN_OR_RETURN(auto explained, ExplainFindings(job, analysis));
  report::Report unused;
  Triage().Apply(explained, unused);
  for (size_t i = 0; i < explained.size(); ++i) {
    const auto settled = settlements.find(explained[i].fingerprint());
    if (settled == settlements.end() || settled->second != Settlement::kUnordered) continue;
    Finding& finding = analysis.findings.all()[i];
    DCHECK(finding.witness.doubt == Doubt::kObservedOrder);
    finding.severity = Severity::kError;
    finding.witness.doubt = Doubt::kNone;
  }
  return absl::OkStatus();
}

absl::StatusOr<Checked> Run(std::span<const trace::Input* const> inputs, const Options& options,
                            Fixes fixes, const Settlements& settlements = {}) {
  Catalog catalog;
  Job job{inputs, options, catalog};
  if (fixes != Fixes::kToApply) job.flood_findings = options.flood_findings;
  ASSIGN_OR_RETURN(Analysis analysis, AnalyzeAndWeigh(job));
  RETURN_IF_ERROR(MakeCertain(job, settlements, analysis));
  const Job to_mend = job;
  // What has been found is worth the little memory that explaining it takes.
  job.options.memory_is_short = nullptr;
  ASSIGN_OR_RETURN(auto findings, ExplainFindings(job, analysis));

  report::Report report;
  const Triage accepts_nothing;
  (options.triage != nullptr ? *options.triage : accepts_nothing).Apply(findings, report);
  for (report::Finding& finding : findings) {
    if (!settlements.contains(finding.fingerprint())) continue;
    finding.clear_possible_because();
    finding.clear_to_settle();
  }
  ASSIGN_OR_RETURN(const Keys interlocks, FindInterlocks(job, analysis));
  ASSIGN_OR_RETURN(Plan plan,
                   PlanFixes(to_mend, analysis, {NotToFix(analysis, findings), interlocks}, fixes));
  plan.interlocks = interlocks;
  if (options.draw_scenes) {
    RETURN_IF_ERROR(
        AddScenes(job, analysis, plan, ReadingOrder(analysis.findings.all(), plan), findings));
  }
  Assemble(job, analysis, std::move(findings), plan, report);
  return Checked{std::move(report), analysis.reading.processes, std::move(plan),
                 analysis.findings.flooded()};
}

}  // namespace

absl::StatusOr<report::Report> Check(std::span<const trace::Input* const> inputs,
                                     const Options& options) {
  return Check(inputs, options, {});
}

absl::StatusOr<report::Report> Check(std::span<const trace::Input* const> inputs,
                                     const Options& options, const Settlements& settlements) {
  const Fixes fixes = options.propose_fixes ? Fixes::kToReport : Fixes::kNone;
  // If nothing that is listed fails, as under a baseline, the verdict rests on what was left out.
  for (Options widened = options;; widened.flood_findings = 8 * widened.flood_findings + 1) {
    ASSIGN_OR_RETURN(Checked checked, Run(inputs, widened, fixes, settlements));
    const bool fails = report::VerdictOf(checked.report) == report::Verdict::kFindings;
    const bool has_room = options.memory_is_short == nullptr || !*options.memory_is_short;
    if (!checked.flooded || fails || !has_room) return std::move(checked.report);
  }
}

absl::StatusOr<Repaired> Repair(std::span<const trace::Input* const> inputs,
                                const Options& options) {
  ASSIGN_OR_RETURN(Checked checked, Run(inputs, options, Fixes::kToApply));
  ASSIGN_OR_RETURN(auto repaired, WithEdges(inputs, checked.processes, checked.plan.AllEdges()));
  return Repaired{std::move(checked.report), std::move(repaired)};
}

}  // namespace racecheck::checker
