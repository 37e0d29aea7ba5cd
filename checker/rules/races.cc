#include "checker/rules/races.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"

namespace racecheck::checker {
namespace {

// Far more than can run while one kernel does.
constexpr size_t kMostPhases = 1 << 18;

Doubt DoubtOf(Accessor a, Accessor b) {
  return a.approximate || b.approximate ? Doubt::kApproximate : Doubt::kNone;
}

std::string Scope(Accessor atomic) {
  if (atomic.scope == 0) return "throughout the system";
  return absl::StrCat("only within device ", atomic.scope - 1);
}

}  // namespace

FindingKey RaceKey(Accessor a, Accessor b) {
  if (AreAtomicTogether(a, b)) return {Kind::kAtomicOrder, a.site, b.site};
  return {a.writes() && b.writes() ? Kind::kWriteWrite : Kind::kReadWrite, a.site, b.site};
}

void RaceRule::Observe(const Task& task, Order& order) {
  task_ = &task;
  time_ = order.time();
  if (task.op.id.process >= furthest_.size()) furthest_.resize(task.op.id.process + 1);
  furthest_[task.op.id.process] = std::max(furthest_[task.op.id.process], task.op.id.position);
  if (task.part_of != 0) {
    if (wholes_.size() == kMostPhases) wholes_.erase(wholes_.begin());
    const OpId& id = task.op.id;
    wholes_[time_] = {id.process, task.op.graph ? id.position + 1 : 0, task.part_of};
    // The abridged launches of one performance, whose number holds throughout the job.
    if (task.folded) wholes_[time_] = {0, UINT64_MAX, task.part_of};
  }
  shadow_.Check(task.accesses, order, *this);
  if (task.part_of != 0) shadow_.KeepForSiblings(task.accesses, order, *this);
  shadow_.Record(task.accesses, order);
}

void RaceRule::OnConflict(const MemoryAccess& access, const Conflict& conflict) {
  // All its accesses count, since HasEnough may pass over the conflicts of some.
  for (const MemoryAccess& each : task_->accesses)
    tagged_read_raced_ |= each.tag != 0 && !each.accessor.writes();
  const bool decided = conflict.shared.outcome == geometry::ByteSearch::Outcome::kFound;
  const Doubt doubt = decided ? DoubtOf(access.accessor, conflict.accessor) : Doubt::kUndecided;
  const FindingKey key = RaceKey(access.accessor, conflict.accessor);
  Witness* witness = findings_.Add(key, time_, doubt);
  // An op that was held back may meet one that stands after it.
  if (task_->op.id.position == furthest_[task_->op.id.process])
    findings_.MarkLater(key, access.accessor.site);
  if (witness == nullptr) return;
  Party earlier =
      Party::Earlier(conflict.accessor.site, conflict.op.time, Role(conflict.accessor.mode));
  earlier.region = conflict.region;
  witness->parties = {std::move(earlier), PartyOf(*task_, time_, access)};
  witness->space = access.space.number;
  if (decided) witness->byte = conflict.shared.byte;
  if (wholes_.contains(time_) || wholes_.contains(conflict.op.time)) {
    witness->advice =
        "order the two launches, or hand the bytes over with a flag: release it after the first "
        "access and acquire it before the second, at a scope that includes both, and wait for a "
        "value that no earlier use has left there";
  }
  const Accessor first = conflict.accessor;
  const Accessor second = access.accessor;
  if (first.mode == trace::Mode::kAtomic && second.mode == trace::Mode::kAtomic &&
      !AreAtomicTogether(first, second)) {
    witness->details = {absl::StrCat("their scopes differ: the first is atomic ", Scope(first),
                                     ", and the second ", Scope(second))};
  }
}

bool RaceRule::IsSibling(Stamp op) const {
  if (task_->part_of == 0) return false;
  const auto whole = wholes_.find(op.time);
  return whole != wholes_.end() && whole->second == wholes_.at(time_);
}

bool RaceRule::HasEnough(const MemoryAccess& access, Accessor accessor) const {
  return findings_.IsCounted(RaceKey(access.accessor, accessor), time_,
                             DoubtOf(access.accessor, accessor));
}

}  // namespace racecheck::checker
