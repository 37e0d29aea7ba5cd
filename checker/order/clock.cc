#include "checker/order/clock.h"

#include <algorithm>
#include <new>

namespace racecheck::checker {

namespace {

constexpr uint32_t kWide = 32;

// Times stay below 2^63, so a difference's top bit compares them. That vectorises on any processor.
uint64_t Minus(Time a, Time b) { return Raw(a) - Raw(b); }
uint64_t IsNegative(uint64_t difference) { return difference >> 63; }
Time Later(Time a, Time b) { return Time{Raw(a) - (Minus(a, b) & -IsNegative(Minus(a, b)))}; }

bool IsAtMost(const Time* a, const Time* b, uint32_t count) {
  uint64_t differences = 0;
  for (uint32_t slot = 0; slot < count; ++slot) differences |= Minus(b[slot], a[slot]);
  return IsNegative(differences) == 0;
}

}  // namespace

Time* Clock::Reallocate(uint32_t min_size) {
  const uint32_t old_size = size();
  const uint32_t new_size = std::max(old_size, min_size);
  auto* entries = ::new (Entries::operator new(sizeof(Entries) + new_size * sizeof(Time))) Entries;
  entries->size = new_size;
  if (entries_) std::copy_n(entries_->times(), old_size, entries->times());
  std::fill(entries->times() + old_size, entries->times() + new_size, kNoTime);
  entries_ = Shared<Entries>(entries);
  return entries->times();
}

void Clock::CopyFrom(const Clock& other) {
  if (entries_ && entries_->references == 1 && size() == other.size() && size() < kWide) {
    std::copy_n(other.entries_->times(), size(), entries_->times());
  } else {
    entries_ = other.entries_;
  }
}

void Clock::Join(const Clock& other) {
  if (!other.entries_ || other.entries_.get() == entries_.get()) return;
  if (!entries_) {
    entries_ = other.entries_;
    return;
  }
  const uint32_t count = other.size();
  const Time* theirs = other.entries_->times();
  // Ranks that leave a collective then share one wide clock, where each would have a copy.
  if (count >= kWide && entries_->references > 1 && size() <= count &&
      IsAtMost(entries_->times(), theirs, size())) {
    entries_ = other.entries_;
    return;
  }
  Time* mine = Own(count);
  for (uint32_t slot = 0; slot < count; ++slot) mine[slot] = Later(mine[slot], theirs[slot]);
}

void Clock::Meet(const Clock& other) {
  const uint32_t count = size();
  if (count == 0) return;
  Time* mine = Own(count);
  for (uint32_t slot = 0; slot < count; ++slot)
    mine[slot] = std::min(mine[slot], other[Slot{slot}]);
}

}  // namespace racecheck::checker
