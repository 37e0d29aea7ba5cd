// Decides which findings a project has accepted, by suppression or by baseline. Give one to a check
// as Options::triage. An accepted finding stays in the report, under `accepted`, and fails nothing.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "checker/report/report.pb.h"
#include "checker/triage/baseline.h"
#include "checker/triage/suppressions.h"

namespace racecheck::checker {

class Triage {
 public:
  // Each may be called any number of times. Errors read "NAME:LINE: cause".
  absl::Status AddSuppressions(const std::string& name, std::string_view text);
  absl::Status AddBaseline(const std::string& name, std::string_view text);
  absl::Status ReadSuppressions(const std::string& path);
  absl::Status ReadBaseline(const std::string& path);

  // As if the baseline had every finding: for the check that writes one.
  void AcceptAll() { accepts_all_ = true; }

  // Gives each finding its fingerprint and hazard, marks the accepted ones, and tells `report` what
  // was used.
  void Apply(std::span<report::Finding> findings, report::Report& report) const;

 private:
  std::vector<Suppression> suppressions_;
  std::optional<Baseline> baseline_;
  bool accepts_all_ = false;
};

}  // namespace racecheck::checker
