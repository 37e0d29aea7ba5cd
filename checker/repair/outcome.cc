#include "checker/repair/outcome.h"

#include <algorithm>

namespace racecheck::checker {

Outcome::Outcome(const Analysis& analysis, const Exemptions& exempt)
    : stuck_ops(analysis.reading.stuck_ops) {
  for (const Finding& finding : analysis.findings.all()) {
    if (exempt.interlocks.contains(finding.key)) interlock_counts[finding.key] = finding.count;
    if (exempt.contains(finding.key)) continue;
    findings[finding.key] = finding.severity;
    const Family family = finding.key.info().family;
    has_hazard |= family == Family::kRace || family == Family::kLifetime;
  }
  if (exempt.contains(Kind::kLayerOrder)) return;
  for (const BrokenLink& link : analysis.broken_links) {
    if (auto edge = EdgeBetween(link.last_of_earlier, link.first_of_later, Kind::kLayerOrder)) {
      layer_edges.push_back(*edge);
    }
  }
}

bool Outcome::IsNoWorseThan(const Outcome& other) const {
  for (const auto& [key, count] : other.interlock_counts) {
    const auto left = interlock_counts.find(key);
    if (left == interlock_counts.end() || left->second < count) return false;
  }
  return stuck_ops <= other.stuck_ops && std::ranges::all_of(findings, [&](const auto& finding) {
           const auto known = other.findings.find(finding.first);
           return known != other.findings.end() && finding.second <= known->second;
         });
}

}  // namespace racecheck::checker
