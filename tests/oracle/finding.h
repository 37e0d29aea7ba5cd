// What the oracle and the engine must agree on.
#pragma once

#include <algorithm>
#include <compare>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace racecheck::oracle {

struct Finding {
  std::string kind;
  std::vector<std::string> sites;  // Sorted. None for a deadlock, which is known by its kind alone.
  std::string severity;

  friend auto operator<=>(const Finding&, const Finding&) = default;
};

struct Judgement {
  std::string verdict;
  std::multiset<Finding> findings;

  friend bool operator==(const Judgement&, const Judgement&) = default;
};

enum class Severity : bool { kWarning, kError };

// Folds witnesses into one finding per kind and sites, as severe as its worst witness.
class Witnesses {
 public:
  void Add(const std::string& kind, Severity severity, std::vector<std::string> sites = {}) {
    std::ranges::sort(sites);
    Severity& worst = worst_[{kind, std::move(sites)}];
    worst = std::max(worst, severity);
  }

  std::multiset<Finding> Findings() const {
    std::multiset<Finding> findings;
    for (const auto& [key, severity] : worst_) {
      findings.insert({key.first, key.second, severity == Severity::kError ? "error" : "warning"});
    }
    return findings;
  }

 private:
  std::map<std::pair<std::string, std::vector<std::string>>, Severity> worst_;
};

}  // namespace racecheck::oracle
