#include "checker/report/causes.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checker/report/enums.h"
#include "checker/report/phrases.h"
#include "checker/report/stacks.h"
#include "common/cpp_name.h"
#include "re2/re2.h"

namespace racecheck::report {
namespace {

bool IsCopy(const Op& op) {
  static const LazyRE2 kCopy = {
      R"((?:cuda|cu|hip)Mem(?:cpy|set)\w*|aten::(?:to|copy_|_to_copy)|host (?:read|write))"
      R"(|(?i:copy|memcpy|memset|upload|download)(?:[ _].*)?)"};
  return RE2::FullMatch(op.name(), *kCopy);
}

// Findings with no fix have one cause if they share any of these.
std::vector<std::string> KeysOf(const Finding& finding) {
  if (finding.ops().empty()) return {};
  std::vector<std::string> places;
  for (const Op& op : finding.ops()) {
    // One statement becomes many lines of PTX.
    const bool is_in_ptx =
        finding.inside_kernel() && !op.frames().empty() && op.frames(0).file().empty();
    places.push_back(absl::StrCat(WithoutTemplateArguments(op.name()), " ",
                                  is_in_ptx ? "" : Location(op.frames())));
  }
  std::ranges::sort(places);
  std::vector<std::string> keys = {
      absl::StrCat(finding.kind(), "\n", absl::StrJoin(places, "\n"), "\n", finding.advice())};
  if (CopyOf(finding) != nullptr && !finding.hazard().empty()) {
    keys.push_back(absl::StrCat(finding.hazard(), "\n", finding.advice()));
  }
  return keys;
}

// For each finding, the index of the one to list it under, which may be itself.
std::vector<int> Leaders(const google::protobuf::RepeatedPtrField<Finding>& findings) {
  std::vector<int> order(findings.size());
  std::iota(order.begin(), order.end(), 0);
  // No error goes under a warning, and one that needs several fixes leads only if it must.
  std::ranges::stable_sort(order, {}, [&](int i) {
    return std::pair(!IsError(findings[i]), findings[i].fixes_size() > 1);
  });
  std::vector<int> leaders(findings.size());
  std::map<uint32_t, int> by_fix;
  std::map<std::string, int> by_key;
  for (const int i : order) {
    const auto& fixes = findings[i].fixes();
    int& leader = leaders[i] = i;
    if (fixes.empty()) {
      const std::vector<std::string> keys = KeysOf(findings[i]);
      for (const std::string& key : keys) {
        if (const auto known = by_key.find(key); known != by_key.end()) leader = known->second;
      }
      for (const std::string& key : keys) by_key.try_emplace(key, leader);
    } else if (std::ranges::all_of(fixes, [&](uint32_t fix) { return by_fix.contains(fix); })) {
      leader = by_fix[fixes[0]];
    } else {
      for (const uint32_t fix : fixes) by_fix.try_emplace(fix, i);
    }
  }
  return leaders;
}

struct Stacked {
  const Finding* finding;
  std::vector<std::string> steps;  // Its ops' frames, level by level, and then their tests.
};

Stacked StepsOf(const Finding& finding) {
  Stacked stacked = {&finding};
  int depth = 0;
  for (const Op& op : finding.ops()) depth = std::max(depth, op.frames_size());
  for (int i = 0; i < depth; ++i) {
    for (const Op& op : finding.ops())
      stacked.steps.push_back(i < op.frames_size() ? Mention(op.frames(i)) : "");
  }
  for (const std::string& test : TestsOf(finding)) stacked.steps.push_back("the test " + test);
  return stacked;
}

// They are sorted, and agree on the steps before `step`. Each gets the steps at which they branch.
void Branch(std::span<const Stacked> alike, size_t step, const std::vector<std::string>& taken,
            std::map<const Finding*, std::string>& out) {
  if (alike.front().steps == alike.back().steps) {
    for (const Stacked& each : alike) {
      std::vector<std::string> parts;
      if (!taken.empty()) parts.push_back("by way of " + absl::StrJoin(taken, " and "));
      // Their sites differ only in what is not shown, such as the types of overloads.
      if (alike.size() > 1) parts.push_back("with the fingerprint " + each.finding->fingerprint());
      if (!parts.empty()) out[each.finding] = absl::StrJoin(parts, ", ");
    }
    return;
  }
  const auto at = [&](const Stacked& each) {
    return step < each.steps.size() ? std::optional(each.steps[step]) : std::nullopt;
  };
  while (at(alike.front()) == at(alike.back())) ++step;
  for (auto first = alike.begin(); first != alike.end();) {
    const auto end =
        std::find_if(first, alike.end(), [&](const Stacked& s) { return at(s) != at(*first); });
    std::vector<std::string> longer = taken;
    if (std::string next = at(*first).value_or(""); !next.empty())
      longer.push_back(std::move(next));
    Branch({first, end}, step + 1, longer, out);
    first = end;
  }
}

}  // namespace

const Op* CopyOf(const Finding& finding) {
  if (finding.ops_size() != 2 || finding.inside_kernel() ||
      checker::FamilyOf(KindOf(finding)) != checker::Family::kRace) {
    return nullptr;
  }
  const bool is_first = IsCopy(finding.ops(0));
  return is_first == IsCopy(finding.ops(1)) ? nullptr : &finding.ops(is_first ? 0 : 1);
}

void GroupByCause(Report& report) {
  auto& findings = *report.mutable_findings();
  const std::vector<int> leaders = Leaders(findings);
  std::map<int, int> first_of;  // Each cause stands where its first finding did.
  std::map<const Finding*, std::pair<int, bool>> places;
  for (int i = 0; i < findings.size(); ++i) {
    places[&findings[i]] = {first_of.try_emplace(leaders[i], i).first->second, leaders[i] != i};
    findings[i].clear_same_cause_as();
    if (leaders[i] != i) findings[i].set_same_cause_as(findings[leaders[i]].fingerprint());
  }
  std::stable_sort(findings.pointer_begin(), findings.pointer_end(),
                   [&](const Finding* a, const Finding* b) { return places[a] < places[b]; });
  report.mutable_summary()->set_causes(first_of.size());
}

std::vector<Cause> CausesOf(const Report& report) {
  std::vector<Cause> causes;
  for (const Finding& finding : report.findings()) {
    if (causes.empty() || !finding.has_same_cause_as()) causes.emplace_back();
    causes.back().push_back(&finding);
  }
  return causes;
}

std::map<const Finding*, std::string> Distinctions(std::span<const Finding* const> findings) {
  std::map<std::string, std::vector<const Finding*>> by_words;
  for (const Finding* finding : findings) {
    if (!finding->ops().empty()) by_words[finding->message() + Pair(*finding)].push_back(finding);
  }
  std::map<const Finding*, std::string> out;
  for (const auto& [words, alike] : by_words) {
    if (alike.size() == 1) continue;
    std::vector<Stacked> stacked;
    for (const Finding* finding : alike) stacked.push_back(StepsOf(*finding));
    std::ranges::sort(stacked, {}, &Stacked::steps);
    Branch(stacked, 0, {}, out);
  }
  return out;
}

}  // namespace racecheck::report
