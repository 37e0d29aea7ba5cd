#include "checker/rules/opacity.h"

#include <set>
#include <span>
#include <utility>

namespace racecheck::checker {

void OpacityRule::Reach::AddToucher(Order& order) {
  const Stamp op = order.stamp();
  if (!op.slotted()) return loose_touchers.AddCurrent(order);
  last_toucher_by_slot.Grown(op.slot) = op.time;
}

std::optional<Stamp> OpacityRule::Reach::FindUnorderedToucher(Order& order) {
  std::optional<Stamp> latest = loose_touchers.FindUnordered(order);
  for (uint32_t i = 0; i < last_toucher_by_slot.size(); ++i) {
    const Stamp op{last_toucher_by_slot[Slot{i}], Slot{i}};
    if (!order.Covers(op) && (!latest || op.time > latest->time)) latest = op;
  }
  return latest;
}

void OpacityRule::Observe(const Task& task, Order& order) {
  if (sharing_.crosses_processes()) TouchPeers(task, order);
  Reach& own = ReachOf(task.op.id.process);
  Touch(own, order);
  if (!task.opaque) return;
  const Time now = order.time();
  if (const std::optional<Stamp> op = own.FindUnorderedToucher(order)) {
    Report(Party::Current(task, now, "opaque"), op->time, now);
  }
  own.opaque.AddCurrent(order);
  own.opaque_by_site[task.op.site].AddCurrent(order);
  sharing_.AddOpaqueOp(task.op.id.process);
}

OpacityRule::Reach& OpacityRule::ReachOf(uint32_t process) {
  if (process >= by_process_.size()) by_process_.resize(process + 1);
  return by_process_[process];
}

void OpacityRule::Touch(Reach& reach, Order& order) {
  if (reach.opaque.FindUnordered(order)) {
    for (auto& [site, ops] : reach.opaque_by_site) {
      if (const std::optional<Stamp> op = ops.FindUnordered(order)) {
        Report(Party::Earlier(site, op->time, "opaque"), order.time(), order.time());
      }
    }
  }
  reach.AddToucher(order);
}

void OpacityRule::TouchPeers(const Task& task, Order& order) {
  std::set<uint32_t> peers;
  const auto add = [&](std::span<const uint32_t> more) { peers.insert(more.begin(), more.end()); };
  if (task.opaque) add(sharing_.OpaquePeersOf(task.op.id.process));
  for (const MemoryAccess& access : task.accesses) {
    const SharedObject* object = access.buffer ? access.buffer->object : nullptr;
    if (object != nullptr) add(object->opaque_users);
  }
  peers.erase(task.op.id.process);
  for (const uint32_t peer : peers) Touch(ReachOf(peer), order);
}

void OpacityRule::Report(Party opaque, Time other, Time now) {
  Witness* witness = findings_.Add({Kind::kUnchecked, opaque.op.site}, now);
  if (witness == nullptr) return;
  witness->parties = {std::move(opaque)};
  witness->unordered_with = other;
}

void OpacityRule::Retire(const Order& order, const Watermarks& watermarks) {
  for (Reach& reach : by_process_) {
    reach.loose_touchers.Retire(order, watermarks.job);
    reach.opaque.Retire(order, watermarks.job);
    for (auto& [site, ops] : reach.opaque_by_site) ops.Retire(order, watermarks.job);
  }
}

}  // namespace racecheck::checker
