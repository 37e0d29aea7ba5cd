#include "checker/assemble.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "checker/explain/describer.h"
#include "checker/repair/iterations.h"
#include "checker/repair/wording.h"
#include "checker/report/causes.h"
#include "checker/report/enums.h"
#include "checker/report/words.h"

namespace racecheck::checker {
namespace {

// In ops. The first pass of a loop often waits for events that are still unrecorded, to no harm, so
// such a wait is blamed only for what comes soon after it.
constexpr uint64_t kReachOfAWait = 16;

// The first of its fixes.
std::optional<size_t> FixOf(const Finding& finding, const Plan& plan) {
  const auto fix = plan.removed_by.find(finding.key);
  return fix == plan.removed_by.end() ? std::nullopt : std::optional(fix->second.front());
}

// Errors before warnings; then the kinds that cause others; then in the order they happened.
auto Urgency(const Finding& finding) {
  Time time = finding.witness.parties.empty() ? Time{UINT64_MAX} : kNoTime;
  for (const Party& party : finding.witness.parties) time = std::max(time, party.time);
  return std::tuple(finding.severity != Severity::kError,
                    std::min(finding.key.kind, Kind::kUseAfterFree), time, finding.key.kind);
}

// A wait that orders nothing is the likely cause of the races behind it on its queue, so it is
// named with them and listed before them.
void LinkRacesToBrokenWaits(google::protobuf::RepeatedPtrField<report::Finding>& findings) {
  for (int i = 0; i < findings.size(); ++i) {
    const Kind kind = report::KindOf(findings[i]);
    if (kind != Kind::kAmbiguousSignal && kind != Kind::kUnrecordedEvent) continue;
    const report::Op wait = findings[i].ops(0);
    const uint64_t reach = kind == Kind::kUnrecordedEvent ? kReachOfAWait : UINT64_MAX;
    const auto is_behind = [&](const report::Op& op) {
      return op.has_queue() && op.queue() == wait.queue() && op.device() == wait.device() &&
             op.process() == wait.process() && op.index() >= wait.index() &&
             op.index() - wait.index() <= reach;
    };
    int first = i;
    for (int j = findings.size() - 1; j >= 0; --j) {
      report::Finding& race = findings[j];
      if (race.fixes().empty() || std::ranges::none_of(race.ops(), is_behind)) continue;
      race.add_details(
          absl::StrCat("the likely cause is the ", Name(kind), " at ", Quoted(wait.name())));
      first = std::min(first, j);
    }
    for (int j = i; j > first; --j) findings.SwapElements(j, j - 1);
  }
}

void AddFindings(const Job& job, const Analysis& analysis, std::vector<report::Finding> explained,
                 const Plan& plan, report::Report& out) {
  const Describer describer(job.catalog, analysis.reading.processes);
  const std::vector<Iteration> iterations = IterationsOf(job, plan.fixes);
  std::map<size_t, uint32_t> listed;
  const auto list = [&](size_t fix) {
    const auto [entry, added] = listed.try_emplace(fix, out.fixes_size());
    if (!added) return entry->second;
    report::Fix& described = *out.add_fixes() =
        DescribeFix(plan.fixes[fix], iterations[fix], job.catalog, describer);
    if (!plan.counts.empty()) described.set_count(plan.counts[fix]);
    return entry->second;
  };
  for (const size_t i : ReadingOrder(analysis.findings.all(), plan)) {
    const Finding& finding = analysis.findings.all()[i];
    if (explained[i].has_accepted_by()) {
      *out.add_accepted() = std::move(explained[i]);
      continue;
    }
    report::Finding& added = *out.add_findings() = std::move(explained[i]);
    if (const auto fixes = plan.removed_by.find(finding.key); fixes != plan.removed_by.end()) {
      for (const size_t fix : fixes->second) added.add_fixes(list(fix));
    } else {
      added.set_advice(Advice(finding, added, plan));
    }
  }
  LinkRacesToBrokenWaits(*out.mutable_findings());
  // The rest only turn an error into a warning.
  for (size_t fix = 0; fix < plan.fixes.size(); ++fix) list(fix);
  for (const StuckQueue& queue : analysis.reading.stuck_queues) {
    report::Wait& wait = *out.add_waits();
    *wait.mutable_op() = describer.Describe(queue.op);
    wait.set_waits_for(queue.waits_for);
  }
}

void AddPlans(const LayerPlans& plans, report::Report& out) {
  for (const LayerPlan& plan : plans.all()) {
    report::LayerPlan& added = *out.add_layer_plans();
    added.set_source(plan.source);
    added.set_layer_count(plan.layer_count);
    for (const LayerPlan::Stage& stage : plan.stages) {
      report::LayerPlan::Stage& added_stage = *added.add_stages();
      added_stage.mutable_devices()->Add(stage.devices.begin(), stage.devices.end());
      added_stage.set_begin(stage.layers.begin);
      added_stage.set_end(stage.layers.end);
    }
  }
}

report::Summary Summarize(const Job& job, const Reading& reading, const report::Report& out) {
  report::Summary summary;
  summary.set_errors(std::ranges::count_if(out.findings(), report::IsError));
  summary.set_warnings(out.findings_size() - summary.errors());
  summary.set_baselined(
      std::ranges::count(out.accepted(), "baseline", &report::Finding::accepted_by));
  summary.set_suppressed(out.accepted_size() - summary.baselined());
  summary.set_ops(reading.counts.all);
  summary.set_stuck_ops(reading.stuck_ops);
  summary.set_queues(job.catalog.queue_count());
  summary.set_processes(reading.processes.size());
  summary.set_exact_ops(reading.counts.exact);
  summary.set_approximate_ops(reading.counts.approximate);
  summary.set_opaque_ops(reading.counts.opaque);
  return summary;
}

// A line for each thing that would settle some.
void AddPossibleFindings(report::Report& out) {
  std::map<std::string, uint64_t> counts;
  for (const report::Finding& finding : out.findings()) {
    if (finding.has_possible_because()) ++counts[finding.to_settle()];
  }
  for (const auto& [to_settle, count] : counts) {
    out.add_not_checked(absl::StrCat(Count(count, "possible finding"), " may be real; to settle ",
                                     count == 1 ? "it, " : "them, ", to_settle));
  }
}

void AddWhatWasNotChecked(const Analysis& analysis, report::Report& out) {
  const Reading& reading = analysis.reading;
  for (const std::string& reason : reading.missing) out.add_not_checked(reason);
  if (analysis.findings.flooded()) {
    out.add_not_checked(absl::StrCat(
        "more pairs of sites conflict than these ", WithCommas(analysis.findings.all().size()),
        ", and were left out; no fix was sought, though `racecheck fix` would seek one for all"));
  }
  if (reading.counts.all == 0) out.add_not_checked("the trace has no ops");
  if (reading.stuck_ops > 0)
    out.add_not_checked(absl::StrCat(Count(reading.stuck_ops, "op"), " never started"));
  if (const auto sites = std::ranges::count(out.findings(), Kind::kUnchecked, report::KindOf)) {
    out.add_not_checked(absl::StrCat("opaque ops run beside other work at ", Count(sites, "site")));
  }
  if (const auto sites = std::ranges::count(out.accepted(), Kind::kUnchecked, report::KindOf)) {
    out.add_notes(absl::StrCat("opaque ops at ", Count(sites, "site"),
                               " could not be checked, and that is accepted"));
  }
  AddPossibleFindings(out);
}

}  // namespace

std::vector<size_t> ReadingOrder(const std::deque<Finding>& findings, const Plan& plan) {
  std::vector<size_t> order(findings.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return Urgency(findings[i]); });

  std::map<size_t, size_t> place_of_fix;
  std::vector<std::tuple<size_t, bool, bool>> places(findings.size());
  for (size_t place = 0; place < order.size(); ++place) {
    const Finding& finding = findings[order[place]];
    const std::optional<size_t> fix = FixOf(finding, plan);
    places[order[place]] = {fix ? place_of_fix.try_emplace(*fix, place).first->second : place,
                            finding.severity != Severity::kError,
                            fix && plan.fixes[*fix].front().cause != finding.key};
  }
  std::ranges::stable_sort(order, {}, [&](size_t i) { return places[i]; });
  return order;
}

void Assemble(const Job& job, const Analysis& analysis, std::vector<report::Finding> explained,
              const Plan& plan, report::Report& out) {
  AddFindings(job, analysis, std::move(explained), plan, out);
  AddPlans(analysis.plans, out);
  for (uint32_t site = 0; site < job.catalog.site_count(); ++site) {
    out.mutable_site_names()->add_names(job.catalog.site(SiteId{site}).name);
  }
  AddWhatWasNotChecked(analysis, out);
  if (!plan.unreadable.empty()) {
    out.add_notes("no more fixes could be sought: " + plan.unreadable);
  } else if (plan.gave_up) {
    out.add_notes(
        "the search for fixes reached its limit, so waits may cure more of these findings");
  }
  for (const std::string& note : analysis.reading.notes) out.add_notes(note);
  const report::Summary& summary = *out.mutable_summary() = Summarize(job, analysis.reading, out);
  report::GroupByCause(out);
  out.set_fail_on(
      report::Name(job.options.fail_on_warning ? Severity::kWarning : Severity::kError));
  const bool fails =
      summary.errors() > 0 || (job.options.fail_on_warning && summary.warnings() > 0);
  using enum report::Verdict;
  out.set_verdict(report::Name(fails                       ? kFindings
                               : out.not_checked().empty() ? kClean
                                                           : kIncomplete));
}

}  // namespace racecheck::checker
