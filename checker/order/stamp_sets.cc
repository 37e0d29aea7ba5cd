#include "checker/order/stamp_sets.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "common/dcheck.h"

namespace racecheck::checker {
namespace {

// Below this size, testing each member is as quick as testing an upper bound.
constexpr size_t kWorthABound = 8;
constexpr size_t kLongList = 1024;
// How far back AddCurrent looks for a member that makes the new one redundant.
constexpr size_t kRecentMembers = 4;

template <class Stamps, class Test>
void EraseIf(Stamps& ops, Test test) {
  ops.erase(std::remove_if(ops.begin(), ops.end(), test), ops.end());
}

// Of each slot's ops, keeps the one whose time is first under `first`. Leaves them sorted by time.
template <class Stamps, class Compare>
void KeepOnePerSlot(Stamps& ops, Compare first) {
  std::ranges::sort(ops, [&](Stamp a, Stamp b) {
    return a.slot != b.slot ? a.slot < b.slot : first(a.time, b.time);
  });
  const auto same_slot = [](Stamp a, Stamp b) { return a.slotted() && a.slot == b.slot; };
  ops.erase(std::unique(ops.begin(), ops.end(), same_slot), ops.end());
  std::ranges::sort(ops, {}, &Stamp::time);
}

}  // namespace

void LatestOps::KeepOlder(Order& order) {
  DCHECK(newest_.time <= order.time());
  if (older_ && older_->bound && order.Covers(*older_->bound)) older_.reset();
  if (empty() || order.PlainlyCovers(newest_)) return;
  if (!older_) older_ = std::make_unique<Older>();
  auto& ops = older_->ops;
  older_->bound.reset();
  if (ops.size() >= older_->compact_at) {
    const size_t before = ops.size();
    EraseIf(ops, [&](Stamp op) { return order.PlainlyCovers(op); });
    if (std::ranges::any_of(ops, &Stamp::slotted)) KeepOnePerSlot(ops, std::greater<>());
    // In a wide graph next to nothing goes, so it waits longer to look again.
    const bool was_in_vain = before >= kLongList && 8 * ops.size() > 7 * before;
    older_->compact_at = (was_in_vain ? 8 : 2) * ops.size() + 4;
  }
  ops.push_back(newest_);
}

std::optional<Stamp> LatestOps::FindUnorderedOlder(Order& order) {
  if (older_->bound && order.Covers(*older_->bound)) return std::nullopt;
  auto& ops = older_->ops;
  for (size_t i = ops.size(); i-- > 0;) {
    if (order.Covers(ops[i])) continue;
    // The next op is likely to be unordered with the same member.
    std::swap(ops[i], ops.back());
    return ops.back();
  }
  older_->bound.reset();
  if (ops.size() >= kWorthABound) {
    UpperBound bound;
    for (const Stamp op : ops) order.Extend(bound, op);
    older_->bound = std::make_unique<UpperBound>(std::move(bound));
  }
  return std::nullopt;
}

void LatestOps::AddTo(UpperBound& bound, const Order& order) const {
  if (!empty()) order.Extend(bound, newest_);
  if (!older_) return;
  if (older_->bound) {
    for (const Stamp op : *older_->bound) order.Extend(bound, op);
  } else {
    for (const Stamp op : older_->ops) order.Extend(bound, op);
  }
}

void LatestOps::Retire(const Order& order, const Watermark& watermark) {
  if (!empty() && order.IsWithin(newest_, watermark)) newest_ = {};
  if (!older_) return;
  EraseIf(older_->ops, [&](Stamp op) { return order.IsWithin(op, watermark); });
  if (empty() && !older_->ops.empty()) {
    newest_ = older_->ops.back();
    older_->ops.pop_back();
  }
  if (older_->ops.empty()) older_.reset();
}

void EarliestOps::AddCurrent(const Order& order) {
  if (!ops_.empty() && order.PlainlyCovers(ops_.back())) return;
  const size_t recent = std::min(ops_.size(), kRecentMembers);
  if (std::any_of(ops_.end() - recent, ops_.end(),
                  [&](Stamp op) { return order.PlainlyCovers(op); })) {
    return;
  }
  ops_.push_back(order.stamp());
  if (ops_.size() < compact_at_) return;
  KeepOnePerSlot(ops_, std::less<>());
  compact_at_ = 2 * ops_.size() + 16;
}

std::optional<Stamp> EarliestOps::FindPreceding(Order& order) const {
  for (const Stamp op : ops_) {
    if (order.Precedes(op)) return op;
  }
  return std::nullopt;
}

std::optional<Stamp> EarliestOps::FindWithin(const Watermark& watermark, const Order& order) const {
  for (const Stamp op : ops_) {
    if (order.IsWithin(op, watermark)) return op;
  }
  return std::nullopt;
}

}  // namespace racecheck::checker
