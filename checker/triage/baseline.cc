#include "checker/triage/baseline.h"

#include <algorithm>
#include <list>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "checker/report/enums.h"
#include "checker/report/printable.h"
#include "checker/report/words.h"
#include "checker/triage/fingerprint.h"
#include "checker/triage/hazard.h"
#include "checker/triage/lines.h"
#include "common/status.h"
#include "re2/re2.h"

namespace racecheck::checker {
namespace {

using Entries = Baseline::Entries;
using NamedEntry = Entries::value_type;

constexpr const char* kFormat = "baseline";
constexpr int kVersion = 2;
constexpr const char* kOnlyAWarning = "the baseline has it only as a warning";

struct Member {
  const report::Finding* finding;
  Identity identity;
};

// The findings of one path of calls, which take one entry.
struct Twin {
  Severity severity = Severity::kWarning;  // The highest.
  std::string description;
  std::vector<Member> members;
};

using Twins = std::map<Identity::Path, Twin>;
// By hash, and then by variant.
using Hazards = std::map<std::string, std::map<std::string, Twins>>;

void Insert(const report::Finding& finding, Identity identity, Hazards& hazards) {
  Twin& twin = hazards[identity.hash][identity.variant][identity.path];
  twin.severity = std::max(twin.severity, report::SeverityOf(finding));
  twin.description = report::Printable(identity.description);
  twin.members.push_back({&finding, std::move(identity)});
}

void KeepGraver(const std::string& name, const Baseline::Entry& entry, Entries& entries) {
  const auto [known, added] = entries.try_emplace(name, entry);
  if (!added && entry.severity > known->second.severity) known->second = entry;
}

std::string LineOf(const std::string& name, const Baseline::Entry& entry) {
  return absl::StrCat(name, " ", report::Name(entry.severity), " ", entry.description);
}

using Pairs = std::map<const Twin*, const NamedEntry*>;

// Those that have not moved go first, so that the one left over is most likely the new one. A
// warning that has not moved, and is now an error, must not take another's entry.
Pairs PairOff(const Twins& twins, const Entries& entries) {
  std::list<const NamedEntry*> left;
  for (const NamedEntry& entry : entries) left.push_back(&entry);
  Pairs pairs;
  const auto pair_off = [&](const auto& fits) {
    for (const auto& [path, twin] : twins) {
      if (pairs.contains(&twin)) continue;
      const auto entry = std::ranges::find_if(
          left, [&, &twin = twin](const NamedEntry* each) { return fits(twin, each->second); });
      if (entry == left.end()) continue;
      pairs[&twin] = *entry;
      left.erase(entry);
    }
  };
  const auto has_not_moved = [](const auto& a, const auto& b) {
    return a.description == b.description;
  };
  pair_off([&](const auto& a, const auto& b) {
    return a.severity == b.severity && has_not_moved(a, b);
  });
  pair_off(has_not_moved);
  pair_off([](const auto& a, const auto& b) { return a.severity == b.severity; });
  pair_off([](const auto&...) { return true; });
  return pairs;
}

size_t CountAccepted(const Pairs& pairs) {
  return std::ranges::count_if(
      pairs, [](const auto& pair) { return pair.first->severity <= pair.second->second.severity; });
}

// Why the marks do not cover the finding. Empty if they do.
std::string WhatMarksLack(const Member& member, const Entries& marks) {
  if (marks.empty() && !member.identity.is_of_copy) return "";
  for (const std::vector<std::string>& need : member.identity.needs) {
    std::optional<Severity> known;
    for (const std::string& hash : need) {
      if (const auto mark = marks.find(hash); mark != marks.end())
        known = std::max(known.value_or(Severity::kWarning), mark->second.severity);
    }
    if (known >= report::SeverityOf(*member.finding)) continue;
    if (known) return kOnlyAWarning;
    return member.identity.is_of_copy
               ? "the baseline has other races of this copy: with the two ops issued the other way "
                 "round, on other queues, or on another buffer"
               : "the baseline has these two ops only as issued the other way round, which takes "
                 "another wait";
  }
  return "";
}

// What the lines of one version say of each finding whose hash they have: "" accepts it, and any
// other text is why it is new.
class Judge {
 public:
  Judge(const Hazards& found, const std::map<std::string, Baseline::Known>& baseline) {
    for (const auto& [hash, known] : baseline) {
      const auto hazard = found.find(hash);
      if (hazard != found.end()) {
        for (const auto& [variant, twins] : hazard->second) Settle(variant, twins, known);
      }
      for (const auto& [variant, entries] : known.variants) {
        // Other sizes may have picked another variant.
        if (hazard != found.end() && !hazard->second.contains(variant)) continue;
        for (const NamedEntry& entry : entries) {
          if (!used_.contains(&entry)) unused.push_back(LineOf(entry.first, entry.second));
        }
      }
    }
  }

  std::map<const report::Finding*, std::string> verdicts;
  std::vector<std::string> unused;

 private:
  void Settle(const std::string& variant, const Twins& twins, const Baseline::Known& known) {
    if (known.variants.empty()) return;
    const auto own = known.variants.find(variant);
    const Entries* entries = &(own != known.variants.end() ? own : known.variants.begin())->second;
    Pairs pairs = PairOff(twins, *entries);
    for (const auto& [twin, entry] : pairs) used_.insert(entry);
    const bool is_unrolled = twins.begin()->second.members.front().identity.is_unrolled;
    for (const auto& [name, others] : known.variants) {
      if (is_unrolled || CountAccepted(pairs) == twins.size()) break;
      Pairs borrowed = PairOff(twins, others);
      if (CountAccepted(borrowed) <= CountAccepted(pairs)) continue;
      pairs = std::move(borrowed);
      entries = &others;
    }
    for (const auto& [path, twin] : twins) {
      if (is_unrolled && own == known.variants.end()) pairs.try_emplace(&twin, &*entries->begin());
      const auto pair = pairs.find(&twin);
      for (const Member& member : twin.members) {
        std::string& verdict = verdicts[member.finding];
        if (pair == pairs.end()) {
          verdict = absl::StrCat("the baseline has ", Count(entries->size(), "finding"),
                                 " like it, at the same sites but for their lines or callers, and "
                                 "now there are more");
        } else if (pair->second->second.severity < report::SeverityOf(*member.finding)) {
          verdict = kOnlyAWarning;
        } else {
          verdict = WhatMarksLack(member, known.marks);
        }
      }
    }
  }

  std::set<const NamedEntry*> used_;
};

}  // namespace

absl::Status Baseline::Add(const std::string& name, std::string_view text) {
  ASSIGN_OR_RETURN(const std::vector<Line> lines, EntriesOf(name, text, kFormat, kVersion));
  static const LazyRE2 kEntry = {
      R"((([0-9a-f]{16})(?:/([0-9a-f]{8})|(?:\.([0-9a-f]{8}))?(?:-[0-9]+)?)))"
      R"(\s+(error|warning)(?:\s+(.*))?)"};
  for (const Line& line : lines) {
    std::string whole;
    std::string hash;
    std::string mark;
    std::string variant;
    std::string severity;
    Entry entry;
    if (!RE2::FullMatch(line.text, *kEntry, &whole, &hash, &mark, &variant, &severity,
                        &entry.description)) {
      return line.Error(line.text.starts_with("<<<<<<<")
                            ? "it has a merge conflict"
                            : "expected a fingerprint, then `error` or `warning`");
    }
    if (line.version == 1 && !(mark.empty() && variant.empty())) {
      return line.Error(
          absl::StrCat("it belongs after the line `", VersionLine(kFormat, kVersion), "`"));
    }
    entry.severity = report::SeverityNamed(severity);
    Known& known = known_[line.version][hash];
    mark.empty() ? KeepGraver(whole, entry, known.variants[variant])
                 : KeepGraver(mark, entry, known.marks);
  }
  return absl::OkStatus();
}

report::Baseline Baseline::Apply(std::span<report::Finding> findings) const {
  report::Baseline outcome;
  std::map<const report::Finding*, std::string> verdicts;
  for (const auto& [version, known] : known_) {
    Hazards found;
    for (const report::Finding& finding : findings) {
      if (finding.has_accepted_by()) continue;
      Insert(finding, version == 1 ? Version1IdentityOf(finding) : IdentityOf(finding), found);
    }
    const Judge judge(found, known);
    outcome.mutable_unused()->Add(judge.unused.begin(), judge.unused.end());
    for (const auto& [finding, verdict] : judge.verdicts) {
      if (!verdicts.try_emplace(finding, verdict).second && verdict.empty()) verdicts[finding] = "";
    }
  }
  for (report::Finding& finding : findings) {
    const auto verdict = verdicts.find(&finding);
    if (verdict == verdicts.end()) continue;
    verdict->second.empty() ? finding.set_accepted_by("baseline")
                            : finding.add_details(verdict->second);
  }
  return outcome;
}

std::string ToBaseline(const report::Report& report) {
  Hazards hazards;
  for (const auto* list : {&report.findings(), &report.accepted()}) {
    for (const report::Finding& finding : *list) {
      if (finding.accepted_by() != "suppression") Insert(finding, IdentityOf(finding), hazards);
    }
  }
  // In order of hash, so that a rewritten file differs only where the findings do.
  std::string text = VersionLine(kFormat, kVersion) + "\n";
  for (const auto& [hash, variants] : hazards) {
    Entries marks;
    for (const auto& [variant, twins] : variants) {
      const std::string name = variant.empty() ? hash : absl::StrCat(hash, ".", variant);
      size_t index = 0;
      for (const auto& [path, twin] : twins) {
        text += LineOf(WithNumber(name, index++), {twin.severity, twin.description}) + "\n";
        for (const auto& [finding, identity] : twin.members) {
          for (const Mark& mark : identity.marks) {
            KeepGraver(absl::StrCat(hash, "/", mark.hash),
                       {report::SeverityOf(*finding), report::Printable(mark.description)}, marks);
          }
        }
      }
    }
    for (const auto& [name, mark] : marks) absl::StrAppend(&text, "  ", LineOf(name, mark), "\n");
  }
  return text;
}

}  // namespace racecheck::checker
