#include "capture/probe/common/host_order.h"

#include <algorithm>
#include <atomic>
#include <cstddef>

#include "capture/probe/common/log_file.h"
#include "capture/probe/common/mapped.h"
#include "capture/probe/common/process.h"

namespace racecheck::probe {
namespace {

// Threads that log work take a slot each. Later ones, and host functions, have none: they log every
// release, and every acquire of an object that was ever released.
constexpr std::uint32_t kSlots = 64;
constexpr std::uint32_t kNoSlot = kSlots + 1;
constexpr std::uint32_t kUncountedClock = ~std::uint32_t{0};
constexpr std::uint64_t kAllFutures = 1;  // An object; no real one has this address.

struct Clock {
  // The first half follows all order. The second follows promised order only, or else a barrier
  // would be left out for saying what a mutex had said, and be missed under --strict.
  std::uint32_t ticks[2 * kSlots];
  // Of an object: the slots that have not acquired it since a thread without one released it.
  std::uint64_t unaware;
};

constinit std::atomic<bool> has_threads{false};
constinit std::atomic<bool> has_work{false};
constinit MappedVector<Clock> clocks;  // Numbered from 1.
constinit MappedTable object_clocks;
struct EarlyAcquire {
  std::uint64_t object;
  std::uint64_t time_ns;
  std::uint32_t thread;
};
constinit MappedVector<EarlyAcquire> early_acquires;
constexpr std::size_t kMostEarlyAcquires = 1024;
std::uint32_t slots_taken = 0;
std::uint32_t futures_released = 0;

Clock& ClockAt(std::uint64_t number) { return clocks[number - 1]; }

std::uint32_t NewClock(Clock value = {}) {
  clocks.Append(value);
  return clocks.size();
}

Clock& OwnClock() {
  if (self.clock == 0) self.clock = NewClock();
  return ClockAt(self.clock);
}

bool IsUncounted() { return self.in_function != 0 || self.slot == kNoSlot; }

void Tick() {
  if (self.slot == 0) self.slot = slots_taken < kSlots ? ++slots_taken : kNoSlot;
  if (IsUncounted()) return;
  Clock& own = OwnClock();
  own.ticks[kSlots + self.slot - 1] = ++own.ticks[self.slot - 1];
}

// True if `to` advanced.
bool Merge(const Clock& from, Clock& to, Order order) {
  bool advanced = false;
  for (std::uint32_t half = 0; half <= (order == Order::kPromised ? kSlots : 0); half += kSlots) {
    for (std::uint32_t i = half; i < half + slots_taken; ++i) {
      advanced |= from.ticks[i] > to.ticks[i];
      to.ticks[i] = std::max(from.ticks[i], to.ticks[i]);
    }
  }
  return advanced;
}

void LogSync(std::uint64_t object, log::HostSync::What what, Order order) {
  Append(log::HostSync{object, what, order == Order::kPromised});
}

void AcquireLocked(std::uint64_t object, Order order) {
  const std::uint64_t number = object_clocks.Get(Mix(1, object));
  if (number == 0) return;
  bool has_news = IsUncounted();
  if (!has_news) {
    Clock& own = OwnClock();
    has_news = Merge(ClockAt(number), own, order);
    // What no clock counts is passed on as this thread's own work.
    std::uint64_t& unaware = ClockAt(number).unaware;
    if (unaware != 0 && (self.slot == 0 || (unaware >> (self.slot - 1) & 1) != 0)) {
      has_news = true;
      Tick();
      if (!IsUncounted()) unaware &= ~(std::uint64_t{1} << (self.slot - 1));
    }
  }
  if (has_news) LogSync(object, log::HostSync::kAcquire, order);
}

void LogEarlyAcquires() {
  for (const auto [object, time_ns, thread] : early_acquires) {
    const log::HostSync record{.object = object, .what = log::HostSync::kAcquire, .shared = 1};
    Write({.type = record.kType, .thread = thread, .time_ns = time_ns},
          {reinterpret_cast<const char*>(&record), sizeof record}, {});
  }
  early_acquires.Clear();
}

void AcquireFutures() {
  if (self.futures_seen == futures_released) return;
  if (self.in_function == 0) self.futures_seen = futures_released;
  AcquireLocked(kAllFutures, Order::kIncidental);
}

}  // namespace

bool OrderMatters() {
  return has_work.load(std::memory_order_relaxed) &&
         (has_threads.load(std::memory_order_relaxed) || self.in_function != 0) && self.hidden == 0;
}

void Release(std::uint64_t object, Order order) {
  if (!OrderMatters()) return;
  const Locked locked;
  AcquireFutures();
  if (self.clock == 0 && !IsUncounted()) return;
  std::uint64_t& number = object_clocks.At(Mix(1, object));
  if (number == 0) number = NewClock();
  if (IsUncounted()) {
    ClockAt(number).unaware = ~std::uint64_t{0};
  } else if (!Merge(ClockAt(self.clock), ClockAt(number), order)) {
    return;
  }
  LogSync(object, log::HostSync::kRelease, order);
}

void Acquire(std::uint64_t object, Order order) {
  if (!OrderMatters()) return;
  const Locked locked;
  AcquireLocked(object, order);
}

void ReleaseShared(std::uint64_t object) {
  if (self.hidden != 0 || !has_work.load(std::memory_order_relaxed)) return;
  const Locked locked;
  AcquireFutures();
  if (self.last_released == object + 1) return;
  Append(log::HostSync{.object = object, .what = log::HostSync::kRelease, .shared = 1});
  self.last_released = object + 1;
}

void AcquireShared(std::uint64_t object) {
  if (self.hidden != 0 || !LogIsWanted()) return;
  const Locked locked;
  if (has_work) {
    Tick();
    return Append(log::HostSync{.object = object, .what = log::HostSync::kAcquire, .shared = 1});
  }
  const EarlyAcquire acquire{object, Now(), ThisThreadId()};
  EarlyAcquire* same = std::find_if(early_acquires.begin(), early_acquires.end(), [&](auto other) {
    return other.object == object && other.thread == acquire.thread;
  });
  if (same != early_acquires.end()) early_acquires.Erase(same);
  if (early_acquires.size() == kMostEarlyAcquires) early_acquires.Erase(early_acquires.begin());
  early_acquires.Append(acquire);
}

void ReleaseToAll() {
  if (!OrderMatters()) return;
  Release(kAllFutures);
  const Locked locked;
  ++futures_released;
}

void NoteWork() {
  const Locked locked;
  has_work.store(true, std::memory_order_relaxed);
  LogEarlyAcquires();
  if (self.in_function != 0 || ThisThreadId() > 1)
    has_threads.store(true, std::memory_order_relaxed);
  AcquireFutures();
  Tick();
}

Inheritance LogCreate() {
  const Locked locked;
  has_threads = true;
  LogEarlyAcquires();
  AcquireFutures();
  Inheritance inheritance{NewThreadId()};
  if (self.clock != 0) inheritance.clock = NewClock(ClockAt(self.clock));
  if (IsUncounted()) inheritance.clock = kUncountedClock;
  Append(log::Thread{log::Thread::kCreate, inheritance.id});
  return inheritance;
}

void Inherit(const Inheritance& inheritance) {
  const Locked locked;
  self.id = inheritance.id;
  if (inheritance.clock == kUncountedClock) {
    Tick();
  } else {
    self.clock = inheritance.clock;
  }
  ProtectOpenPages();
}

void LogJoin(std::uint32_t thread) {
  const Locked locked;
  if (has_work) Tick();  // Stands for whatever that thread knew.
  Append(log::Thread{log::Thread::kJoin, thread});
}

void ResetOrder() {
  has_threads = has_work = false;
  clocks = {};
  early_acquires = {};
  object_clocks = {};
  slots_taken = futures_released = 0;
}

}  // namespace racecheck::probe
