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

Witness* Findings::Add(FindingKey key, Time time, Doubt doubt, uint64_t times) {
  const Severity severity = key.SeverityWith(doubt);
  const auto [entry, added] = index_.try_emplace(key, findings_.size());
  Finding& finding = added ? findings_.emplace_back(Finding{key}) : findings_[entry->second];
  if (time == kNoTime || time != finding.last_counted) finding.count += times;
  finding.last_counted = time;
  if (!added && severity <= finding.severity) return nullptr;
  finding.severity = severity;
  finding.witness = {.doubt = doubt};
  return &finding.witness;
}

void Findings::MarkLater(FindingKey key, SiteId site) {
  Finding& finding = findings_[index_.at(key)];
  (site == key.low ? finding.low_came_later : finding.high_came_later) = true;
}

const Finding* Findings::Find(FindingKey key) const {
  if (index_.empty()) return nullptr;
  const auto entry = index_.find(key);
  return entry == index_.end() ? nullptr : &findings_[entry->second];
}

}  // namespace racecheck::checker
