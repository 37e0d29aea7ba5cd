#include "capture/host/order/host_order.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <functional>
#include <utility>

#include "capture/host/log_file.h"
#include "capture/host/mapped.h"
#include "capture/host/probe.h"
#include "capture/host/process.h"
#include "capture/host/watch/watch.h"

namespace racecheck::probe {
namespace {

// Threads that log work take a slot each. Later ones, and host functions, have none: they log every
// release, and every acquire of an object that was ever released.
constexpr std::uint32_t kSlots = 64;
constexpr std::uint32_t kNoSlot = kSlots + 1;
constexpr std::uint32_t kUncountedClock = ~std::uint32_t{0};

struct Clock {
  // The first half follows all order. The second follows promised order only, or else a barrier
  // would be left out for saying what a semaphore had said, and be missed under --strict.
  std::uint32_t ticks[2 * kSlots];
  // Of an object: the slots that have not acquired it since a thread without one released it.
  std::uint64_t unaware;
  std::uint64_t releases;  // Of an object: how many were logged.
};

constinit std::atomic<bool> has_threads{false};
constinit std::atomic<bool> has_work{false};
constinit MappedVector<Clock> clocks;  // Numbered from 1.
constinit MappedTable object_clocks;
constinit MappedTable paired_mutexes;
// By thread and tentative mutex: its `releases` at that thread's last acquire.
constinit MappedTable releases_seen;
struct EarlySync {
  log::HostSync record;
  std::uint64_t time_ns;
  std::uint32_t thread;
};
// What only matters once there is work: acquires from other processes, and pairings.
constinit MappedVector<EarlySync> early_syncs;
constexpr std::size_t kMostEarlySyncs = 1024;
std::uint32_t slots_taken = 0;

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

log::HostSync SyncOf(std::uint64_t object, log::HostSync::What what, Order order, bool shared) {
  return {object, what, order == Order::kPromised, shared, order == Order::kTentative};
}

Order Settled(std::uint64_t object, Order order) {
  const bool is_paired = order == Order::kTentative && paired_mutexes.Get(Mix(1, object)) != 0;
  return is_paired ? Order::kIncidental : order;
}

// The thread's clock must not learn from a mutex that may prove to order nothing, or a later
// acquire that does would be left out.
bool HasTentativeNews(std::uint64_t object, const Clock& released) {
  std::uint64_t& seen = releases_seen.At(Mix(ThisThreadId(), object));
  if (std::exchange(seen, released.releases) == released.releases) return false;
  if (released.unaware != 0 || self.clock == 0) return true;
  return !std::equal(released.ticks, released.ticks + slots_taken, ClockAt(self.clock).ticks,
                     std::less_equal());
}

// Advances the thread's clock.
bool TakeNews(std::uint64_t number, Order order) {
  if (IsUncounted()) return true;
  Clock& own = OwnClock();
  const bool advanced = Merge(ClockAt(number), own, order);
  // What no clock counts is passed on as this thread's own work.
  std::uint64_t& unaware = ClockAt(number).unaware;
  if (unaware == 0 || (self.slot != 0 && (unaware >> (self.slot - 1) & 1) == 0)) return advanced;
  Tick();
  if (!IsUncounted()) unaware &= ~(std::uint64_t{1} << (self.slot - 1));
  return true;
}

void LogOnceThereIsWork(const log::HostSync& record) {
  if (has_work) return Append(record);
  const EarlySync sync{record, Now(), ThisThreadId()};
  early_syncs.EraseIf([&](const EarlySync& other) {
    return other.record.object == record.object && other.record.what == record.what &&
           other.thread == sync.thread;
  });
  if (early_syncs.size() == kMostEarlySyncs) early_syncs.Erase(early_syncs.begin());
  early_syncs.Append(sync);
}

void LogEarlySyncs() {
  for (const auto& [record, time_ns, thread] : early_syncs) {
    Write({.type = record.kType, .thread = thread, .time_ns = time_ns},
          {reinterpret_cast<const char*>(&record), sizeof record}, {});
  }
  early_syncs.Clear();
}

}  // namespace

bool OrderMatters() {
  return has_work.load(std::memory_order_relaxed) &&
         (has_threads.load(std::memory_order_relaxed) || self.in_function != 0) && self.hidden == 0;
}

bool HasWork() { return has_work.load(std::memory_order_relaxed); }
bool HasThreads() { return has_threads.load(std::memory_order_relaxed); }

void Release(std::uint64_t object, Order order) {
  if (!OrderMatters()) return;
  const Locked locked;
  if (self.clock == 0 && !IsUncounted()) return;
  std::uint64_t& number = object_clocks.At(Mix(1, object));
  if (number == 0) number = NewClock();
  if (IsUncounted()) {
    ClockAt(number).unaware = ~std::uint64_t{0};
  } else if (!Merge(ClockAt(self.clock), ClockAt(number), order)) {
    return;
  }
  ++ClockAt(number).releases;
  Append(SyncOf(object, log::HostSync::kRelease, order, /*shared=*/false));
}

void Acquire(std::uint64_t object, Order order) {
  FollowSystemCalls();  // The thread may have been handed watched memory.
  if (!OrderMatters()) return;
  const Locked locked;
  const std::uint64_t number = object_clocks.Get(Mix(1, object));
  if (number == 0) return;
  const bool has_news = Settled(object, order) == Order::kTentative
                            ? HasTentativeNews(object, ClockAt(number))
                            : TakeNews(number, order);
  if (has_news) Append(SyncOf(object, log::HostSync::kAcquire, order, /*shared=*/false));
}

void ReleaseShared(std::uint64_t object, Order order) {
  // A process with no work passes a promised order on, as a scheduler does between its workers.
  if (self.hidden != 0 || !(order == Order::kPromised ? LogIsWanted() : HasWork())) return;
  const Locked locked;
  if (self.last_released == object + 1) return;
  Append(SyncOf(object, log::HostSync::kRelease, order, /*shared=*/true));
  self.last_released = object + 1;
}

void AcquireShared(std::uint64_t object, Order order) {
  FollowSystemCalls();
  if (self.hidden != 0 || !LogIsWanted()) return;
  const Locked locked;
  if (has_work) Tick();
  const log::HostSync record = SyncOf(object, log::HostSync::kAcquire, order, /*shared=*/true);
  if (order != Order::kPromised) return LogOnceThereIsWork(record);
  Append(record);
  self.last_released = 0;
}

bool WasReleased(std::uint64_t object) {
  if (!OrderMatters()) return false;
  const Locked locked;
  return object_clocks.Get(Mix(1, object)) != 0;
}

void PairMutex(std::uint64_t object, bool shared) {
  if (!LogIsWanted()) return;
  const Locked locked;
  if (std::exchange(paired_mutexes.At(Mix(1, object)), 1) != 0) return;
  LogOnceThereIsWork(SyncOf(object, log::HostSync::kPair, Order::kIncidental, shared));
}

void NoteWork() {
  const Locked locked;
  has_work.store(true, std::memory_order_relaxed);
  LogEarlySyncs();
  if (self.in_function != 0 || ThisThreadId() > 1)
    has_threads.store(true, std::memory_order_relaxed);
  ++self.work;
  self.last_released = 0;
  Tick();
}

Inheritance LogCreate() {
  const Locked locked;
  has_threads = true;
  LogEarlySyncs();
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
  early_syncs = {};
  object_clocks = paired_mutexes = releases_seen = {};
  slots_taken = 0;
}

}  // namespace racecheck::probe
