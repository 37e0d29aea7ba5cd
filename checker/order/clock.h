// Logical time. The checker runs ops in an order that respects their dependences and numbers them
// from 1; that number is an op's time. A slot is a chain of ops, each preceding the next, so one
// time per slot says which of its ops precede a given op.
#pragma once

#include <cstddef>
#include <cstdint>

#include "checker/order/shared.h"
#include "common/ids.h"

namespace racecheck::checker {

enum class Time : uint64_t {};
enum class Slot : uint32_t {};

inline constexpr Time kNoTime{};  // Before every op.

inline Time After(Time time, uint64_t steps = 1) { return Time{Raw(time) + steps}; }

// Names an op that has run.
struct Stamp {
  static constexpr Slot kLoose{UINT32_MAX};      // On no slot; `node` is its place in LooseGraph.
  static constexpr Slot kMerge{UINT32_MAX - 1};  // No op at all, only the join of several clocks.

  Time time = kNoTime;
  Slot slot = kMerge;
  uint32_t node = 0;

  bool slotted() const { return slot < kMerge; }
  bool loose() const { return slot == kLoose; }
};
static_assert(sizeof(Stamp) == 16);

// A vector clock. Copies share their entries until one is changed.
class Clock {
 public:
  Time operator[](Slot slot) const {
    return Raw(slot) < size() ? entries_->times()[Raw(slot)] : kNoTime;
  }
  uint32_t size() const { return entries_ ? entries_->size : 0; }

  // As assignment, but a narrow clock keeps entries of its own, so neither is later copied.
  void CopyFrom(const Clock& other);
  void Raise(Slot slot, Time time) {
    if ((*this)[slot] < time) Own(Raw(slot) + 1)[Raw(slot)] = time;
  }
  // The pointwise maximum and minimum.
  void Join(const Clock& other);
  void Meet(const Clock& other);

 private:
  struct alignas(Time) Entries : Counted {
    uint32_t size = 0;

    Time* times() { return reinterpret_cast<Time*>(this + 1); }
    static void* operator new(size_t bytes) { return ::operator new(bytes); }
    static void operator delete(void* entries) { ::operator delete(entries); }
  };

  // At least `min_size` entries that no other clock shares.
  Time* Own(uint32_t min_size) {
    const bool owns = entries_ && entries_->size >= min_size && entries_->references == 1;
    return owns ? entries_->times() : Reallocate(min_size);
  }
  Time* Reallocate(uint32_t min_size);

  Shared<Entries> entries_;
};

// An op and everything that precedes it. The op itself is kept out of the clock, so that a queue's
// ops share one clock until the queue waits for something.
struct Point {
  Clock clock;
  Stamp stamp;
  uint64_t watermark_id = 0;  // The Watermark that it is known to be above.

  Time Reached(Slot slot) const { return slot == stamp.slot ? stamp.time : clock[slot]; }
  bool Reached(Stamp slotted) const { return Reached(slotted.slot) >= slotted.time; }

  // Adds the slotted ops of this point to `into`.
  void AddTo(Clock& into) const {
    into.Join(clock);
    if (stamp.slotted()) into.Raise(stamp.slot, stamp.time);
  }
};

}  // namespace racecheck::checker
