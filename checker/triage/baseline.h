// A baseline lists known findings, a line each:  FINGERPRINT SEVERITY DESCRIPTION.
//
// An entry accepts one finding with its hash, of its severity or less. So a second site that looks
// like a known one is new, and so is a warning that has become an error.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "checker/report/report.pb.h"
#include "checker/rules/kinds.h"

namespace racecheck::checker {

class Baseline {
 public:
  // `name` is what messages call the text. An entry that several texts have counts once.
  absl::Status Add(const std::string& name, std::string_view text);

  // Accepts the findings that it knows, of those not yet accepted. They have fingerprints.
  report::Baseline Apply(std::span<report::Finding> findings) const;

 private:
  struct Entry {
    Severity severity = Severity::kError;
    std::string description;
  };

  std::map<std::string, Entry> entries_;  // By fingerprint.
};

// The baseline that accepts every finding of the report but the suppressed ones.
std::string ToBaseline(const report::Report& report);

}  // namespace racecheck::checker
