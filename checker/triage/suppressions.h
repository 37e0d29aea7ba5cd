// A suppression is a line  [possible] KIND [PATTERN [PATTERN]] because REASON.
//
// Patterns see only what a finding's identity is made of: its sites. A finding stands for every
// buffer that its sites race on, so a match on the witness's buffer would hide the others.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "checker/report/report.pb.h"
#include "checker/rules/kinds.h"

namespace re2 {
class RE2;
}

namespace racecheck::checker {

struct Suppression {
  struct Pattern {
    enum class Subject : uint8_t { kName, kFile, kFunction };

    bool Matches(const report::Op& op) const;

    Subject subject = Subject::kName;
    std::shared_ptr<const re2::RE2> expression;
  };

  // Two patterns must match two different ops, in either order.
  bool Matches(const report::Finding& finding) const;

  report::Suppression written;  // With no hits.
  std::optional<Kind> kind;     // Nothing for "*", which is all but `unchecked`.
  bool only_possible = false;   // It stops matching a finding that becomes certain.
  std::vector<Pattern> patterns;
};

// `name` is what messages call the text.
absl::StatusOr<std::vector<Suppression>> ParseSuppressions(const std::string& name,
                                                           std::string_view text);

}  // namespace racecheck::checker
