#include "checker/order/clock.h"

#include <algorithm>
#include <new>

namespace racecheck::checker {

namespace {

constexpr Slot kWide = 32;

// Times stay below 2^63, so a difference's top bit compares them. That vectorises on any processor.
Time IsNegative(Time difference) { return difference >> 63; }
Time Later(Time a, Time b) { return a - ((a - b) & -IsNegative(a - b)); }

bool IsAtMost(const Time* a, const Time* b, Slot count) {
  Time differences = 0;
  for (Slot slot = 0; slot < count; ++slot) differences |= b[slot] - a[slot];
  return IsNegative(differences) == 0;
}

}  // namespace

Time* Clock::Reallocate(Slot min_size) {
  const Slot old_size = size();
  const Slot new_size = std::max(old_size, min_size);
  auto* entries = ::new (Entries::operator new(sizeof(Entries) + new_size * sizeof(Time))) Entries;
  entries->size = new_size;
  if (entries_) std::copy_n(entries_->times(), old_size, entries->times());
  std::fill(entries->times() + old_size, entries->times() + new_size, 0);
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
  const Slot count = other.size();
  const Time* theirs = other.entries_->times();
  // Ranks that leave a collective then share one wide clock, where each would have a copy.
  if (count >= kWide && entries_->references > 1 && size() <= count &&
      IsAtMost(entries_->times(), theirs, size())) {
    entries_ = other.entries_;
    return;
  }
  Time* mine = Own(count);
  for (Slot slot = 0; slot < count; ++slot) mine[slot] = Later(mine[slot], theirs[slot]);
}

void Clock::Meet(const Clock& other) {
  const Slot count = size();
  if (count == 0) return;
  Time* mine = Own(count);
  for (Slot slot = 0; slot < count; ++slot) mine[slot] = std::min(mine[slot], other[slot]);
}

}  // namespace racecheck::checker
