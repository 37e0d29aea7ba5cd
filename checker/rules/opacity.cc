#include "checker/rules/opacity.h"

#include <utility>

namespace racecheck::checker {

void OpacityRule::Observe(const Task& task, Order& order, Findings& findings) {
  const Time time = order.time();
  const auto report = [&](Party opaque, Time other) {
    if (Witness* witness =
            findings.Add({Kind::kUnchecked, opaque.op.site}, Severity::kWarning, time)) {
      witness->parties = {std::move(opaque)};
      witness->unordered_with = other;
    }
  };
  if (opaque_.FindUnordered(order)) {
    for (auto& [site, ops] : opaque_by_site_) {
      if (const std::optional<Stamp> op = ops.FindUnordered(order)) {
        report(Party::Earlier(site, op->time, "opaque"), time);
      }
    }
  }
  if (task.opaque) {
    if (const std::optional<Stamp> op = FindUnorderedToucher(order)) {
      report(Party::Current(task, time, "opaque"), op->time);
    }
  }
  Record(task, order);
}

std::optional<Stamp> OpacityRule::FindUnordered(const Task& task, Order& order) {
  return task.opaque ? FindUnorderedToucher(order) : opaque_.FindUnordered(order);
}

std::optional<Stamp> OpacityRule::FindUnorderedToucher(Order& order) {
  std::optional<Stamp> latest = loose_touchers_.FindUnordered(order);
  for (Slot slot = 0; slot < last_toucher_by_slot_.size(); ++slot) {
    const Stamp op{last_toucher_by_slot_[slot], slot};
    if (!order.Covers(op) && (!latest || op.time > latest->time)) latest = op;
  }
  return latest;
}

void OpacityRule::Record(const Task& task, Order& order) {
  const Stamp op = order.stamp();
  if (op.slotted()) {
    if (op.slot >= last_toucher_by_slot_.size()) last_toucher_by_slot_.resize(op.slot + 1);
    last_toucher_by_slot_[op.slot] = op.time;
  } else {
    loose_touchers_.AddCurrent(order);
  }
  if (!task.opaque) return;
  opaque_.AddCurrent(order);
  opaque_by_site_[task.op.site].AddCurrent(order);
}

void OpacityRule::Retire(const Order& order, const Floors& floors) {
  loose_touchers_.Retire(order, floors.job);
  opaque_.Retire(order, floors.job);
  for (auto& [site, ops] : opaque_by_site_) ops.Retire(order, floors.job);
}

}  // namespace racecheck::checker
