#include "checker/order/order.h"

#include <algorithm>

#include "common/dcheck.h"

namespace racecheck::checker {

template <class Test>
bool Order::AnyPredecessor(Test test) const {
  return test(first_predecessor_) || std::ranges::any_of(other_predecessors_, test);
}

// Until the op is closed, its point stays under the stamp of the first predecessor: if the op then
// takes the same slot and has learned nothing new, the clock is never copied.
void Order::Join(const Point& predecessor) {
  DCHECK(&predecessor != current_ && predecessor.stamp.time <= now_);
  predecessor.AddTo(current_->clock);
  other_predecessors_.push_back(predecessor.stamp);
  // That stamp must not hide a later time on its slot.
  Stamp& stamp = current_->stamp;
  if (stamp.slotted() && current_->clock[stamp.slot] > stamp.time) stamp = {};
}

void Order::CloseAnywhere(SlotClaim* claim) {
  const std::optional<Slot> slot = claim != nullptr ? SlotOf(*claim) : std::nullopt;
  GiveStamp(slot ? slot : LandmarkSlot());
}

void Order::CloseMerge() {
  const bool needs_node = AnyPredecessor([](Stamp op) { return op.loose(); });
  GiveStamp(needs_node ? LandmarkSlot() : Stamp::kMerge);
}

void Order::AlsoFollow(const Point& predecessor) {
  DCHECK(current_->stamp.time == now_ && predecessor.stamp.time < now_);
  predecessor.AddTo(current_->clock);
  other_predecessors_.push_back(predecessor.stamp);
  if (predecessor.stamp.loose()) Link(predecessor.stamp);
}

void Order::Release(SlotClaim& claim) {
  DCHECK(!claim.released);
  claim.released = true;
  if (claim.slot) slots_[*claim.slot].claimed = false;
}

std::optional<Slot> Order::SlotOf(SlotClaim& claim) {
  if (claim.slot) {
    // Only one of a graph's parallel branches can continue its queue's chain.
    return current_->Reached(*claim.slot) == slots_[*claim.slot].last ? claim.slot : std::nullopt;
  }
  claim.slot = ReusableSlot();
  if (!claim.slot && slots_.size() < tuning_.max_slots) claim.slot = NewSlot();
  if (claim.slot) slots_[*claim.slot].claimed = !claim.released;
  return claim.slot;
}

std::optional<Slot> Order::LandmarkSlot() {
  const auto deep = [&](Stamp op) {
    return op.loose() && !loose_.Retired(op) && loose_.Depth(op) >= tuning_.landmark_depth;
  };
  if (other_predecessors_.size() + 1 < tuning_.landmark_fan_in && !AnyPredecessor(deep)) {
    return std::nullopt;
  }
  if (const std::optional<Slot> slot = ReusableSlot()) return slot;
  if (landmarks_ >= tuning_.max_landmarks) return std::nullopt;
  ++landmarks_;
  return NewSlot();
}

std::optional<Slot> Order::ReusableSlot() const {
  for (uint32_t i = 0; i < slots_.size(); ++i) {
    const Slot slot{i};
    if (!slots_[slot].claimed && current_->Reached(slot) == slots_[slot].last) return slot;
  }
  return std::nullopt;
}

Slot Order::NewSlot() {
  slots_.emplace_back();
  return static_cast<Slot>(slots_.size() - 1);
}

void Order::GiveStamp(std::optional<Slot> slot) {
  // A slot is a chain.
  DCHECK(!slot || slot == Stamp::kMerge || current_->Reached(*slot) == slots_[*slot].last);
  const Stamp first = current_->stamp;
  if (first.slotted() && first.slot != slot) current_->clock.Raise(first.slot, first.time);
  now_ = After(now_);
  current_->stamp = slot ? Stamp{now_, *slot} : loose_.Add(now_);
  if (current_->stamp.slotted()) slots_[current_->stamp.slot].last = now_;
  LinkPredecessors();
}

void Order::LinkPredecessors() {
  if (first_predecessor_.loose()) Link(first_predecessor_);
  for (const Stamp predecessor : other_predecessors_) {
    if (predecessor.loose()) Link(predecessor);
  }
}

void Order::Link(Stamp loose_predecessor) {
  if (current_->stamp.loose()) {
    loose_.AddEdge(loose_predecessor, current_->stamp);
  } else {
    loose_.AddExit(loose_predecessor, *current_);
  }
}

bool Order::PlainlyCoversLoose(Stamp op) const {
  DCHECK(op.loose() && op.time <= now_);  // No rule may ask about a merge.
  if (op.time == time() || loose_.Retired(op) || loose_.ExitWithin(op, *current_)) return true;
  return current_->stamp.loose() && loose_.KnownToReach(op, current_->stamp);
}

bool Order::CoversLoose(Stamp op) {
  return PlainlyCoversLoose(op) || (current_->stamp.loose() && loose_.Reaches(op, current_->stamp));
}

bool Order::Covers(const UpperBound& bound) {
  return std::ranges::all_of(bound, [&](Stamp op) { return Covers(op); });
}

void Order::Extend(UpperBound& bound, Stamp op) const {
  constexpr size_t kMaxSize = 3;
  DCHECK(op.loose() || (op.slotted() && current_->Reached(op)));
  if (op.loose()) {
    if (loose_.Retired(op)) return;
    // Many loose ops share one exit, which the current op's siblings follow too.
    op = loose_.ExitWithin(op, *current_).value_or(op);
  }
  for (Stamp& member : bound) {
    if (member.time == op.time || member.time == time()) return;
    if (op.slotted() && member.slot == op.slot) {
      member.time = std::max(member.time, op.time);
      return;
    }
  }
  if (bound.size() < kMaxSize) {
    bound.push_back(op);
    return;
  }
  const auto is_merge = [](Stamp stamp) { return stamp.slot == Stamp::kMerge; };
  if (op.time != time() && other_predecessors_.size() + 1 < kMaxSize && !AnyPredecessor(is_merge)) {
    bound.assign(other_predecessors_.begin(), other_predecessors_.end());
    bound.push_back(first_predecessor_);
  } else {
    bound.assign(1, current_->stamp);
  }
}

bool Order::Climb(const Watermark& watermark) {
  for (uint32_t i = 0; i < watermark.point.clock.size(); ++i) {
    if (current_->Reached(Slot{i}) < watermark.point.clock[Slot{i}]) return false;
  }
  current_->watermark_id = watermark.id;
  return true;
}

bool Order::IsWithin(Stamp op, const Watermark& watermark) const {
  if (op.slotted()) return watermark.point.Reached(op);
  return loose_.Retired(op) || loose_.ExitWithin(op, watermark.point);
}

}  // namespace racecheck::checker
