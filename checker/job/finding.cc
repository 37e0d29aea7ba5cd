#include "checker/job/finding.h"

namespace racecheck::checker {

std::string_view Name(Kind kind) {
  switch (kind) {
    case Kind::kCollectiveMismatch:
      return "collective-mismatch";
    case Kind::kDeadlock:
      return "deadlock";
    case Kind::kLayerPlan:
      return "layer-plan";
    case Kind::kLayerPlacement:
      return "layer-placement";
    case Kind::kAmbiguousSignal:
      return "ambiguous-signal";
    case Kind::kUnrecordedEvent:
      return "unrecorded-event";
    case Kind::kOutOfBounds:
      return "out-of-bounds";
    case Kind::kUseAfterFree:
      return "use-after-free";
    case Kind::kUseBeforeAlloc:
      return "use-before-alloc";
    case Kind::kWriteWrite:
      return "write-write";
    case Kind::kReadWrite:
      return "read-write";
    case Kind::kAtomicOrder:
      return "atomic-order";
    case Kind::kUninitializedRead:
      return "uninitialized-read";
    case Kind::kStaleRead:
      return "stale-read";
    case Kind::kLayerOrder:
      return "layer-order";
    case Kind::kUnchecked:
      return "unchecked";
  }
  return "";
}

bool IsHazard(Kind kind) {
  return kind == Kind::kWriteWrite || kind == Kind::kReadWrite || kind == Kind::kAtomicOrder ||
         kind == Kind::kUseAfterFree || kind == Kind::kUseBeforeAlloc;
}

std::string_view Role(trace::Mode mode) {
  switch (mode) {
    case trace::Mode::kRead:
      return "read";
    case trace::Mode::kWrite:
      return "write";
    case trace::Mode::kReadWrite:
      return "update";
    case trace::Mode::kAtomic:
      return "atomic";
  }
  return "";
}

Party Party::Current(const Task& task, Time time, std::string_view role) {
  return {.op = task.op, .time = time, .role = role};
}

Party Party::Earlier(SiteId site, Time time, std::string_view role) {
  return {.op = {.site = site}, .op_known = false, .time = time, .role = role};
}

Party Party::Stuck(const OpInfo& op, std::string_view role) { return {.op = op, .role = role}; }

Party PartyOf(const Task& task, Time time, const MemoryAccess& access) {
  Party party = Party::Current(task, time, Role(access.accessor.mode));
  party.op.site = access.accessor.site;
  party.region = access.region;
  if (access.buffer) party.buffer = access.buffer->info;
  return party;
}

Witness* Findings::Add(FindingKey key, Severity severity, Time time, uint64_t times) {
  const auto [entry, added] = index_.try_emplace(key, findings_.size());
  Finding& finding = added ? findings_.emplace_back(Finding{key}) : findings_[entry->second];
  if (time == kNoTime || time != finding.last_counted) finding.count += times;
  finding.last_counted = time;
  if (!added && severity <= finding.severity) return nullptr;
  finding.severity = severity;
  finding.witness = {};
  return &finding.witness;
}

const Finding* Findings::Find(FindingKey key) const {
  if (index_.empty()) return nullptr;
  const auto entry = index_.find(key);
  return entry == index_.end() ? nullptr : &findings_[entry->second];
}

}  // namespace racecheck::checker
