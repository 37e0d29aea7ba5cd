#include "cli/merged_checks.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "checker/report/causes.h"
#include "checker/report/enums.h"
#include "checker/report/phrases.h"
#include "checker/report/words.h"

namespace racecheck::cli {

void MergedChecks::Add(const std::string& run, const report::Report& report) {
  fails_ |= report::VerdictOf(report) == report::Verdict::kFindings;
  all_.set_fail_on(report.fail_on());
  for (const std::string& reason : report.not_checked()) {
    const auto is_it = [&](const std::string& said) { return said.ends_with(": " + reason); };
    if (std::ranges::none_of(all_.not_checked(), is_it))
      all_.add_not_checked(absl::StrCat(run, ": ", reason));
  }
  AddFindings(run, report);
  AddAccepted(report);
}

void MergedChecks::AddFindings(const std::string& run, const report::Report& report) {
  std::map<uint32_t, uint32_t> fixes;
  for (const report::Finding& finding : report.findings()) {
    std::vector<std::string>& runs = runs_[finding.fingerprint()];
    runs.push_back(run);
    const auto [place, is_new] = places_.try_emplace(finding.fingerprint(), all_.findings_size());
    report::Finding& kept = is_new ? *all_.add_findings() : *all_.mutable_findings(place->second);
    const bool is_graver = report::SeverityOf(finding) > report::SeverityOf(kept);
    if (!is_new && !is_graver) continue;
    std::swap(runs.front(), runs.back());
    kept = finding;
    for (uint32_t& fix : *kept.mutable_fixes()) {
      const auto [entry, added] = fixes.try_emplace(fix, all_.fixes_size());
      if (added) *all_.add_fixes() = report.fixes(static_cast<int>(fix));
      fix = entry->second;
    }
  }
}

// A suppression or a line of a baseline is in use if any run uses it.
void MergedChecks::AddAccepted(const report::Report& report) {
  for (const report::Finding& finding : report.accepted()) {
    if (std::ranges::count(all_.accepted(), finding.fingerprint(), &report::Finding::fingerprint) ==
        0) {
      *all_.add_accepted() = finding;
    }
  }
  for (int i = 0; i < report.suppressions_size(); ++i) {
    if (i == all_.suppressions_size()) all_.add_suppressions();
    if (report.suppressions(i).hits() < all_.suppressions(i).hits()) continue;
    *all_.mutable_suppressions(i) = report.suppressions(i);
  }
  if (!report.has_baseline()) return;
  report::Baseline baseline;
  for (const std::string& line : report.baseline().unused()) {
    if (!all_.has_baseline() || std::ranges::count(all_.baseline().unused(), line) != 0) {
      baseline.add_unused(line);
    }
  }
  *all_.mutable_baseline() = std::move(baseline);
}

void MergedChecks::MergeInto(report::Report& report) && {
  for (report::Finding& finding : *all_.mutable_findings()) {
    const std::vector<std::string>& runs = runs_[finding.fingerprint()];
    finding.add_details(absl::StrCat(
        "found in ", runs[0], runs.size() > 1 ? " and " + Count(runs.size() - 1, "other") : ""));
  }
  report::GroupByCause(all_);
  const auto errors = std::ranges::count_if(all_.findings(), report::IsError);
  const auto warnings = all_.findings_size() - errors;
  const auto suppressed =
      std::ranges::count(all_.accepted(), "suppression", &report::Finding::accepted_by);
  report.MergeFrom(all_);
  report::Summary& summary = *report.mutable_summary();
  summary.set_errors(summary.errors() + errors);
  summary.set_warnings(warnings);
  summary.set_causes(report::CausesOf(report).size());
  summary.set_suppressed(suppressed);
  summary.set_baselined(all_.accepted_size() - suppressed);
  const bool was_clean = report::VerdictOf(report) == report::Verdict::kClean;
  if (fails_) {
    report.set_verdict(report::Name(report::Verdict::kFindings));
  } else if (was_clean && !report.not_checked().empty()) {
    report.set_verdict(report::Name(report::Verdict::kIncomplete));
  }
  std::string& conclusion = *report.mutable_determinism()->mutable_conclusion();
  const std::string tally = absl::StrCat(
      report::CountCauses(all_), " in their traces",
      all_.accepted().empty() ? "" : absl::StrCat(", and ", all_.accepted_size(), " accepted"));
  conclusion =
      was_clean && report::VerdictOf(report) != report::Verdict::kClean
          ? absl::StrCat("not verified: ", tally, fails_ ? "" : ", but not all was checked",
                         "; this time they came out the ", conclusion)
          : absl::StrCat(conclusion, "; ", tally);
}

}  // namespace racecheck::cli
