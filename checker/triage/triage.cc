#include "checker/triage/triage.h"

#include <utility>

#include "checker/triage/fingerprint.h"
#include "checker/triage/hazard.h"
#include "checker/triage/lines.h"
#include "common/status.h"

namespace racecheck::checker {

absl::Status Triage::AddSuppressions(const std::string& name, std::string_view text) {
  ASSIGN_OR_RETURN(auto parsed, ParseSuppressions(name, text));
  for (Suppression& suppression : parsed) suppressions_.push_back(std::move(suppression));
  return absl::OkStatus();
}

absl::Status Triage::AddBaseline(const std::string& name, std::string_view text) {
  // A refused file must accept nothing, not even by its first lines.
  Baseline extended = baseline_.value_or(Baseline());
  RETURN_IF_ERROR(extended.Add(name, text));
  baseline_ = std::move(extended);
  return absl::OkStatus();
}

absl::Status Triage::ReadSuppressions(const std::string& path) {
  const absl::StatusOr<std::string> text = ReadSmallFile(path);
  return text.ok() ? AddSuppressions(path, *text) : text.status();
}

absl::Status Triage::ReadBaseline(const std::string& path) {
  const absl::StatusOr<std::string> text = ReadSmallFile(path);
  return text.ok() ? AddBaseline(path, *text) : text.status();
}

void Triage::Apply(std::span<report::Finding> findings, report::Report& report) const {
  AddFingerprints(findings);
  AddHazards(findings);
  for (const Suppression& suppression : suppressions_) {
    report::Suppression& tally = *report.add_suppressions() = suppression.written;
    for (report::Finding& finding : findings) {
      if (!suppression.Matches(finding)) continue;
      tally.set_hits(tally.hits() + 1);
      if (finding.has_accepted_by()) continue;
      finding.set_accepted_by("suppression");
      finding.set_reason(tally.reason());
    }
  }
  if (accepts_all_) {
    report.mutable_baseline();
    for (report::Finding& finding : findings) {
      if (!finding.has_accepted_by()) finding.set_accepted_by("baseline");
    }
  } else if (baseline_) {
    *report.mutable_baseline() = baseline_->Apply(findings);
  }
}

}  // namespace racecheck::checker
