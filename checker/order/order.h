// Answers the one question that every rule asks: does this earlier op precede the current one?
//
// Queues get a slot in vector clocks, which answer in O(1). Queue-less ops go to a LooseGraph,
// except a few landmarks, hubs and links of long chains, which take a slot and so end searches.
// Which ops get a slot affects only speed: an op joins a slot only if it follows the slot's last
// op.
//
//   time  op                     slot  clock
//   1     write, on queue A      0     {}
//   2     record, on A           0     {}
//   3     clear, on queue B      1     {}
//   4     wait for 2, on B       1     {0: 2}
//   5     rewrite, on A          0     {}
//   6     read, on B             1     {0: 2}    the same entries as op 4's, not a copy
//
// With op 6 current, op 1 precedes it, because its clock has reached time 2 on slot 0. Op 3 does,
// by being earlier on op 6's own slot, which the clock leaves out. Op 5 does not, since 5 > 2.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "checker/options.h"
#include "checker/order/clock.h"
#include "checker/order/loose_graph.h"

namespace racecheck::checker {

// A queue's claim on a slot.
struct SlotClaim {
  std::optional<Slot> slot;
  bool released = false;
};

// A few ops that are at or after many: whatever follows all of the few follows all of the many.
using UpperBound = absl::InlinedVector<Stamp, 3>;

// What all ops still to come, of one process or of the job, are expected to follow.
struct Watermark {
  Point point;
  uint64_t id = 0;
};

class Order {
 public:
  explicit Order(const Tuning& tuning) : tuning_(tuning) {}

  // Makes a new op current, in three steps. `point` starts as that of one predecessor, or empty. It
  // becomes the op's own, and must last for as long as the op is current.
  void Open(Point& point) {
    current_ = &point;
    first_predecessor_ = point.stamp;
    other_predecessors_.clear();
  }
  void Follow(const Point& predecessor) {
    if (!predecessor.stamp.slotted() || !current_->Reached(predecessor.stamp)) Join(predecessor);
  }
  // `claim` may be null.
  void Close(SlotClaim* claim) {
    Stamp& stamp = current_->stamp;
    const bool continues_chain =
        claim != nullptr && claim->slot == stamp.slot && slots_[stamp.slot].last == stamp.time;
    if (!continues_chain) return CloseAnywhere(claim);
    now_ = After(now_);
    slots_[stamp.slot].last = stamp.time = now_;
    if (!other_predecessors_.empty()) LinkPredecessors();
  }
  // For a point that only joins others, and that no rule will ask about.
  void CloseMerge();

  // Gives the current op one more predecessor.
  void AlsoFollow(const Point& predecessor);
  // Lets other ops use the claim's slot.
  void Release(SlotClaim& claim);

  const Point& current() const { return *current_; }
  Stamp stamp() const { return current_->stamp; }
  Time time() const { return now_; }

  // Whether `op` precedes the current op or is it.
  bool Covers(Stamp op) { return op.slotted() ? current_->Reached(op) : CoversLoose(op); }
  bool Precedes(Stamp op) { return op.time != time() && Covers(op); }
  // Like Covers, but false wherever the answer would take a search.
  bool PlainlyCovers(Stamp op) const {
    return op.slotted() ? current_->Reached(op) : PlainlyCoversLoose(op);
  }
  bool Covers(const UpperBound& bound);
  // Makes `bound`, which the current op follows, stand for `op` too, which it also follows.
  void Extend(UpperBound& bound, Stamp op) const;

  // Whether the current op follows everything within `watermark`.
  bool IsAbove(const Watermark& watermark) {
    return current_->watermark_id == watermark.id || Climb(watermark);
  }
  bool IsWithin(Stamp op, const Watermark& watermark) const;
  // Forgets loose ops within the job's watermark.
  void Retire(const Watermark& watermark) { loose_.Retire(watermark.point); }

  [[gnu::always_inline]] void Prefetch(Stamp op) const {
    if (op.loose() && !loose_.Retired(op)) loose_.Prefetch(op);
  }

  size_t size() const { return loose_.size(); }
  uint64_t work() const { return loose_.work(); }

 private:
  struct SlotState {
    Time last = kNoTime;
    bool claimed = false;
  };

  void Join(const Point& predecessor);
  void CloseAnywhere(SlotClaim* claim);
  void LinkPredecessors();
  bool Climb(const Watermark& watermark);
  template <class Test>
  bool AnyPredecessor(Test test) const;
  std::optional<Slot> SlotOf(SlotClaim& claim);
  std::optional<Slot> LandmarkSlot();
  std::optional<Slot> ReusableSlot() const;
  Slot NewSlot();
  void GiveStamp(std::optional<Slot> slot);
  void Link(Stamp loose_predecessor);
  bool CoversLoose(Stamp op);
  bool PlainlyCoversLoose(Stamp op) const;

  Tuning tuning_;
  LooseGraph loose_;
  IdVector<Slot, SlotState> slots_;
  uint32_t landmarks_ = 0;
  Time now_ = kNoTime;
  Point* current_ = nullptr;
  // Those of the current op that no other was seen to follow.
  Stamp first_predecessor_;
  std::vector<Stamp> other_predecessors_;
};

}  // namespace racecheck::checker
