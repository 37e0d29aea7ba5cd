// A baseline lists known hazards, a line each:  NAME SEVERITY DESCRIPTION.
//
// An entry, named HASH[.VARIANT][-N], accepts the findings of one path of calls with its hash, of
// its severity or less. So a second site that looks like a known one is new, and so is a warning
// that has become an error. A line named HASH/MARK says how the hazard has shown (hazard.h).
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "checker/report/report.pb.h"
#include "checker/rules/kinds.h"

namespace racecheck::checker {

class Baseline {
 public:
  struct Entry {
    Severity severity = Severity::kError;
    std::string description;
  };
  using Entries = std::map<std::string, Entry>;  // By name.

  // The lines that have one hash.
  struct Known {
    std::map<std::string, Entries> variants;
    Entries marks;  // By their own hash.
  };

  // `name` is what messages call the text. An entry that several texts have counts once.
  absl::Status Add(const std::string& name, std::string_view text);

  // Accepts the findings that it knows, of those not yet accepted. They have fingerprints.
  report::Baseline Apply(std::span<report::Finding> findings) const;

 private:
  std::map<int, std::map<std::string, Known>> known_;  // By version, and then by hash.
};

// The baseline that accepts every finding of the report but the suppressed ones.
std::string ToBaseline(const report::Report& report);

}  // namespace racecheck::checker
