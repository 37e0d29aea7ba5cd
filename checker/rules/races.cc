#include "checker/rules/races.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"

namespace racecheck::checker {
namespace {

Doubt DoubtOf(User a, User b) {
  return a.approximate || b.approximate ? Doubt::kApproximate : Doubt::kNone;
}

std::string Scope(User atomic) {
  if (atomic.scope == 0) return "throughout the system";
  return absl::StrCat("only within device ", atomic.scope - 1);
}

}  // namespace

FindingKey RaceKey(User a, User b) {
  if (AreAtomicTogether(a, b)) return {Kind::kAtomicOrder, a.site, b.site};
  return {a.writes() && b.writes() ? Kind::kWriteWrite : Kind::kReadWrite, a.site, b.site};
}

void RaceRule::Observe(const Task& task, Order& order) {
  task_ = &task;
  time_ = order.time();
  shadow_.Check(task.footprints, order, *this);
  shadow_.Record(task.footprints, order);
}

void RaceRule::OnConflict(const Footprint& footprint, const Conflict& conflict) {
  // All its footprints count, since HasEnough may pass over the conflicts of some.
  for (const Footprint& each : task_->footprints)
    tagged_read_raced_ |= each.tag != 0 && !each.user.writes();
  const bool decided = conflict.shared.outcome == geometry::ByteSearch::Outcome::kFound;
  const Doubt doubt = decided ? DoubtOf(footprint.user, conflict.user) : Doubt::kUndecided;
  Witness* witness =
      findings_.Add(RaceKey(footprint.user, conflict.user), SeverityOf(doubt), time_);
  if (witness == nullptr) return;
  Party earlier = Party::Earlier(conflict.user.site, conflict.op.time, Role(conflict.user.mode));
  earlier.region = conflict.region;
  witness->parties = {std::move(earlier), PartyOf(*task_, time_, footprint)};
  witness->doubt = doubt;
  witness->space = footprint.space.number;
  if (decided) witness->byte = conflict.shared.byte;
  const User first = conflict.user;
  const User second = footprint.user;
  if (first.mode == trace::Mode::kAtomic && second.mode == trace::Mode::kAtomic &&
      !AreAtomicTogether(first, second)) {
    witness->details = {absl::StrCat("their scopes differ: the first is atomic ", Scope(first),
                                     ", and the second ", Scope(second))};
  }
}

bool RaceRule::HasEnough(const Footprint& footprint, User user) const {
  const Finding* finding = findings_.Find(RaceKey(footprint.user, user));
  return finding != nullptr && finding->last_counted == time_ &&
         finding->severity >= SeverityOf(DoubtOf(footprint.user, user));
}

}  // namespace racecheck::checker
