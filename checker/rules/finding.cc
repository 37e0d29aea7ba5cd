#include "checker/rules/finding.h"

namespace racecheck::checker {

std::string_view Role(trace::Mode mode) {
  constexpr const char* kRoles[] = {"", "read", "write", "update", "atomic"};
  return kRoles[static_cast<int>(mode)];
}

Party Party::Current(const Task& task, Time time, std::string_view role) {
  return {.op = task.op, .time = time, .role = role};
}

Party Party::Earlier(SiteId site, Time time, std::string_view role) {
  return {.op = {.site = site}, .op_known = false, .time = time, .role = role};
}

Party PartyOf(const Task& task, Time time, const MemoryAccess& access) {
  Party party = Party::Current(task, time, Role(access.accessor.mode));
  party.op.site = access.accessor.site;
  party.region = access.region;
  if (access.buffer) party.buffer = access.buffer->info;
  return party;
}

bool Findings::Admit(FindingKey key) {
  constexpr size_t kPairsOfASiteInAFlood = 2;
  if (key.is_within_kernel || (!MayLackOrder(key.kind) && key.kind != Kind::kStaleRead)) {
    return true;
  }
  const size_t fewest = std::min(size_t{pairs_by_site_[key.low]}, size_t{pairs_by_site_[key.high]});
  if (findings_.size() >= flood_ && fewest >= kPairsOfASiteInAFlood) {
    flooded_ = true;
    return false;
  }
  ++pairs_by_site_[key.low];
  ++pairs_by_site_[key.high];
  return true;
}

Witness* Findings::Add(FindingKey key, Time time, Doubt doubt, uint64_t times) {
  has_distrusted_ |= is_distrusted_;
  if (is_distrusted_) return nullptr;
  const Severity severity = key.SeverityWith(doubt);
  const auto entry = index_.find(key);
  const bool added = entry == index_.end();
  if (added && !Admit(key)) return nullptr;
  Finding& finding = added ? findings_.emplace_back(Finding{key}) : findings_[entry->second];
  if (added) index_.emplace(key, findings_.size() - 1);
  if (time == kNoTime || time != finding.last_counted) finding.count += times;
  finding.last_counted = last_counted_ = time;
  if (!added && severity <= finding.severity) return nullptr;
  finding.severity = severity;
  finding.witness = {.doubt = doubt};
  return &finding.witness;
}

void Findings::MarkLater(FindingKey key, SiteId site) {
  const auto index = index_.find(key);
  if (index == index_.end()) return;  // It was left out.
  Finding& finding = findings_[index->second];
  (site == key.low ? finding.low_came_later : finding.high_came_later) = true;
}

const Finding* Findings::Find(FindingKey key) const {
  if (index_.empty()) return nullptr;
  const auto entry = index_.find(key);
  return entry == index_.end() ? nullptr : &findings_[entry->second];
}

bool Findings::IsCounted(FindingKey key, Time time, Doubt doubt) const {
  const Finding* finding = Find(key);
  return finding != nullptr && finding->last_counted == time &&
         finding->severity >= key.SeverityWith(doubt);
}

void Findings::LeaveOut(const Keys& keys) {
  if (keys.empty()) return;
  flooded_ = true;
  std::erase_if(findings_, [&](const Finding& finding) { return keys.contains(finding.key); });
  index_.clear();
  for (size_t i = 0; i < findings_.size(); ++i) index_.emplace(findings_[i].key, i);
}

}  // namespace racecheck::checker
