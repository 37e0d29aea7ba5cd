#include "checker/rules/observed_order.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "checker/schedule/lookup.h"
#include "common/status.h"

namespace racecheck::checker {
namespace {

bool IsErrorOfOrder(const Finding& finding) {
  const Kind kind = finding.key.kind;
  return finding.severity == Severity::kError && !finding.key.is_within_kernel &&
         (MayLackOrder(kind) || kind == Kind::kUninitializedRead || kind == Kind::kStaleRead ||
          kind == Kind::kLayerOrder);
}

// An error, and its witness in the analysis that counts observed order.
struct Confirmed {
  Finding& finding;
  Witness witness;
};

// Two analyses give one op different times, so each witness is carried over by the ids of its ops.
absl::Status AdoptWitnesses(Job job, Job observing, std::vector<Confirmed>& errors) {
  // These readings keep next to nothing.
  job.options.memory_is_short = nullptr;
  observing.options.memory_is_short = nullptr;
  std::set<Time> observed_times;
  for (const Confirmed& error : errors) {
    for (const Party& party : error.witness.parties) observed_times.insert(party.time);
  }
  ASSIGN_OR_RETURN(const auto tasks, TasksAt(observing, observed_times));
  std::set<OpId> ops;
  for (const auto& [time, task] : tasks) ops.insert(task.op.id);
  ASSIGN_OR_RETURN(const auto times, TimesOf(job, ops));
  if (times.size() != observed_times.size()) {
    return absl::DataLossError("a trace changed while it was being read");
  }

  for (auto& [finding, witness] : errors) {
    for (Party& party : witness.parties) party.time = times.at(tasks.at(party.time).op.id);
    const std::vector<Party>& old = finding.witness.parties;
    if (!old.empty() && std::ranges::equal(old, witness.parties, {}, &Party::time, &Party::time) &&
        finding.witness.byte == witness.byte) {
      continue;
    }
    // It may hold in this run alone.
    witness.ordered_wrongly = false;
    finding.witness = std::move(witness);
  }
  return absl::OkStatus();
}

}  // namespace

bool NeedWeighing(const Findings& findings) {
  return std::ranges::any_of(findings.all(), IsErrorOfOrder);
}

std::vector<Finding*> Weigh(Findings& findings, const Findings& observing, Doubt doubt) {
  std::vector<Finding*> errors;
  for (Finding& finding : findings.all()) {
    if (!IsErrorOfOrder(finding)) continue;
    const Finding* again = observing.Find(finding.key);
    if (again != nullptr && again->severity == Severity::kError) {
      errors.push_back(&finding);
      continue;
    }
    finding.severity = Severity::kWarning;
    finding.witness.doubt = doubt;
  }
  return errors;
}

absl::StatusOr<Analysis> AnalyzeAndWeigh(Job& job) {
  ASSIGN_OR_RETURN(Analysis analysis, Analyze(job));
  if (!analysis.reading.has_observed || !NeedWeighing(analysis.findings)) return analysis;
  Job observing = job;
  observing.counts_observed = true;
  ASSIGN_OR_RETURN(const Analysis second, Analyze(observing));

  if (second.findings.flooded()) {
    // An error that the second analysis may have left out cannot be weighed.
    Keys unweighed;
    for (const Finding& finding : analysis.findings.all()) {
      const Finding* again = second.findings.Find(finding.key);
      if (IsErrorOfOrder(finding) && (again == nullptr || again->severity != Severity::kError)) {
        unweighed.insert(finding.key);
      }
    }
    analysis.findings.LeaveOut(unweighed);
  }

  std::vector<Confirmed> confirmed;
  const Doubt doubt =
      second.reading.stopped_short ? Doubt::kObservedOrderUnread : Doubt::kObservedOrder;
  for (Finding* error : Weigh(analysis.findings, second.findings, doubt)) {
    confirmed.push_back({*error, second.findings.Find(error->key)->witness});
  }
  // A reading that stopped short has not run all the ops that these witnesses may name.
  if (analysis.reading.stopped_short) return analysis;
  RETURN_IF_ERROR(AdoptWitnesses(job, observing, confirmed));
  return analysis;
}

}  // namespace racecheck::checker
