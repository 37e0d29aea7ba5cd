#include "checker/triage/baseline.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checker/report/enums.h"
#include "checker/report/phrases.h"
#include "checker/report/printable.h"
#include "checker/report/words.h"
#include "checker/triage/fingerprint.h"
#include "checker/triage/lines.h"
#include "common/status.h"
#include "re2/re2.h"

namespace racecheck::checker {
namespace {

constexpr const char* kFormat = "baseline";

// For the person who reviews the file, and to tell apart findings with one hash.
std::string Describe(const report::Finding& finding) {
  std::vector<std::string> sites;
  for (const report::Op& op : finding.ops()) {
    const std::string location = report::Location(op.frames());
    const std::string file = location.substr(location.find_last_of("/\\") + 1);
    sites.push_back(absl::StrCat(Quoted(op.name()), file.empty() ? "" : " at ", file));
  }
  std::ranges::sort(sites);
  return report::Printable(
      absl::StrCat(finding.kind(), sites.empty() ? "" : " ", absl::StrJoin(sites, " and ")));
}

struct Known {
  const std::string* fingerprint;
  Severity severity;
  const std::string* description;
};

// The findings and the entries that have one hash.
struct Alike {
  // Pairs off findings and entries. Matched ones leave their lists.
  template <class Fits>
  void Match(const Fits& fits) {
    std::erase_if(findings, [&](report::Finding* finding) {
      const std::string description = Describe(*finding);
      const auto entry = std::ranges::find_if(known, [&](const Known& each) {
        return each.severity >= report::SeverityOf(*finding) && fits(*finding, description, each);
      });
      if (entry == known.end()) return false;
      known.erase(entry);
      finding->set_accepted_by("baseline");
      return true;
    });
  }

  std::vector<report::Finding*> findings;
  std::vector<Known> known;
};

// Returns the entries that are left over.
std::vector<Known> Settle(Alike alike) {
  const size_t entries = alike.known.size();
  // Those that have not moved go first, so that the one left over is most likely the new one. A
  // warning that has not moved, and is now an error, must not take another's entry.
  alike.Match([](const auto&, const std::string& description, const Known& known) {
    return description == *known.description;
  });
  const auto take_worsened = [&](const auto& is_same) {
    std::erase_if(alike.findings, [&](report::Finding* finding) {
      const auto entry = std::ranges::find_if(
          alike.known, [&](const Known& known) { return is_same(*finding, known); });
      if (entry == alike.known.end()) return false;
      alike.known.erase(entry);
      finding->add_details("the baseline has it only as a warning");
      return true;
    });
  };
  take_worsened([](const report::Finding& finding, const Known& known) {
    return Describe(finding) == *known.description;
  });
  alike.Match([](const report::Finding& finding, const auto&, const Known& known) {
    return report::SeverityOf(finding) == known.severity;
  });
  alike.Match([](const auto&...) { return true; });
  take_worsened([](const auto&...) { return true; });
  for (report::Finding* finding : alike.findings) {
    if (entries == 0) break;
    finding->add_details(absl::StrCat("the baseline has ", Count(entries, "finding"),
                                      " like it, at the same sites but for their lines, and now "
                                      "there are more"));
  }
  return std::move(alike.known);
}

}  // namespace

absl::Status Baseline::Add(const std::string& name, std::string_view text) {
  ASSIGN_OR_RETURN(const std::vector<Line> lines, EntriesOf(name, text, kFormat));
  static const LazyRE2 kEntry = {R"((\S+)\s+(error|warning)(?:\s+(.*))?)"};
  for (const Line& line : lines) {
    std::string fingerprint;
    std::string severity;
    Entry entry;
    if (!RE2::FullMatch(line.text, *kEntry, &fingerprint, &severity, &entry.description) ||
        HashOf(fingerprint).empty()) {
      return line.Error(line.text.starts_with("<<<<<<<")
                            ? "it has a merge conflict"
                            : "expected a fingerprint, then `error` or `warning`");
    }
    entry.severity = report::SeverityNamed(severity);
    const auto [known, added] = entries_.try_emplace(fingerprint, entry);
    if (!added && entry.severity == Severity::kError) known->second = entry;
  }
  return absl::OkStatus();
}

report::Baseline Baseline::Apply(std::span<report::Finding> findings) const {
  std::map<std::string_view, Alike> by_hash;
  for (const auto& [fingerprint, entry] : entries_) {
    by_hash[HashOf(fingerprint)].known.push_back(
        {&fingerprint, entry.severity, &entry.description});
  }
  for (report::Finding& finding : findings) {
    if (finding.has_accepted_by()) continue;
    by_hash[HashOf(finding.fingerprint())].findings.push_back(&finding);
  }
  report::Baseline outcome;
  for (auto& [hash, alike] : by_hash) {
    for (const Known& left : Settle(std::move(alike))) {
      outcome.add_unused(absl::StrCat(*left.fingerprint, " ", report::Name(left.severity), " ",
                                      *left.description));
    }
  }
  return outcome;
}

std::string ToBaseline(const report::Report& report) {
  // In order of fingerprint, so that a rewritten file differs only where the findings do.
  std::vector<std::string> lines;
  for (const auto* list : {&report.findings(), &report.accepted()}) {
    for (const report::Finding& finding : *list) {
      if (finding.accepted_by() == "suppression") continue;
      lines.push_back(absl::StrCat(finding.fingerprint(), " ", finding.severity(), " ",
                                   Describe(finding), "\n"));
    }
  }
  std::ranges::sort(lines);
  return absl::StrCat(VersionLine(kFormat), "\n", absl::StrJoin(lines, ""));
}

}  // namespace racecheck::checker
