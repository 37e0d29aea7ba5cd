// Interposes mutexes, condition variables, semaphores and barriers.
//
// A mutex by itself proves no order: two threads that both log under one may come in either order.
// One that is used with a condition variable hands work over. So each mutex is tentative until it
// is paired with one, and the lowering leaves out those that never are. Spin locks and read-write
// locks cannot be paired, and are not followed.
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdarg>
#include <functional>
#include <string_view>

#include "capture/host/address_range.h"
#include "capture/host/mapped.h"
#include "capture/host/order/host_order.h"
#include "capture/host/probe.h"
#include "capture/host/process.h"

namespace racecheck::probe {
namespace {

constinit MappedTable barriers;  // By address: the count in the high half, arrivals in the low.
constinit MappedTable semaphore_names;    // By address: a hash.
constinit MappedTable waited_conditions;  // By address.

// Whether it was made with PTHREAD_PROCESS_SHARED, as glibc marks that.
constexpr int kSharedBit = 128;
bool IsShared(const pthread_mutex_t* mutex) { return (mutex->__data.__kind & kSharedBit) != 0; }
bool IsShared(const sem_t* semaphore) {
  return reinterpret_cast<const int*>(semaphore)[2] == kSharedBit;
}
bool IsShared(const pthread_barrier_t* barrier) {
  return reinterpret_cast<const int*>(barrier)[3] == kSharedBit;
}

// Processes map a shared object at different addresses, but at the same place in a page. Each named
// semaphore starts a page of its own.
std::uint64_t SharedObject(std::uintptr_t address) {
  const Locked locked;
  return Mix(semaphore_names.Get(Mix(1, address)) + 1, address % kPageBytes);
}

// Python's threads pass its global lock around all the time, which hands no work over. That lock
// and its condition variables lie in the interpreter's state.
constinit AddressRange python_state;

__attribute__((constructor)) void FindPython() {
  void* state = dlsym(RTLD_DEFAULT, "_PyRuntime");
  Dl_info object;
  void* symbol = nullptr;
  if (state == nullptr || dladdr1(state, &object, &symbol, RTLD_DL_SYMENT) == 0) {
    dlerror();  // The program must not find our failure there.
    return;
  }
  python_state = AddressRange::Sized(Word(state), static_cast<ElfW(Sym)*>(symbol)->st_size);
}

bool IsPythons(const void* object) {
  return python_state.Contains(AddressRange::Sized(Word(object), 1));
}

template <typename Object>
void Releasing(const Object* object, Order order) {
  if (IsPythons(object)) return;
  IsShared(object) ? ReleaseShared(SharedObject(Word(object)), order)
                   : Release(Word(object), order);
}

template <typename Object>
int Acquired(int error, const Object* object, Order order) {
  if ((error != 0 && error != EOWNERDEAD) || IsPythons(object)) return error;
  IsShared(object) ? AcquireShared(SharedObject(Word(object)), order)
                   : Acquire(Word(object), order);
  return error;
}

struct UsedMutex {
  std::uintptr_t address;
  bool is_shared;
};
// The last few that this thread locked, the latest first. They may since have been destroyed.
constinit thread_local std::array<UsedMutex, 4> used_mutexes{};

int MutexLocked(int error, const pthread_mutex_t* mutex) {
  if (error == 0 && self.hidden == 0 && !IsPythons(mutex)) {
    auto* place = std::ranges::find(used_mutexes.begin(), used_mutexes.end() - 1, Word(mutex),
                                    &UsedMutex::address);
    std::rotate(used_mutexes.begin(), place, place + 1);
    used_mutexes.front() = {Word(mutex), IsShared(mutex)};
  }
  return Acquired(error, mutex, Order::kTentative);
}

// Whether `racecheck confirm` is holding work back until this thread has issued its own.
bool IsConsumerOfHeldWork() {
  log::Replay* replay = SharedReplay();
  if (replay == nullptr || self.hidden != 0) return false;
  const log::Party own = NextParty();
  const log::Party& early = replay->plan.early;
  return own.process == early.process && own.call.thread == early.call.thread &&
         std::atomic_ref(replay->result.late_released_ns) == 0 &&
         std::atomic_ref(replay->result.late_issued_ns) != 0;
}

void Pair(UsedMutex mutex) {
  PairMutex(mutex.is_shared ? SharedObject(mutex.address) : mutex.address, mutex.is_shared);
}

// If the consumer finds its condition already true it never waits, and only a signal shows that the
// mutex is paired. A signal names no mutex, but a program keeps the two side by side.
void Signalling(const pthread_cond_t* condition) {
  if (self.hidden != 0 || IsPythons(condition) || used_mutexes.front().address == 0) return;
  const Locked locked;
  if (waited_conditions.Get(Mix(1, Word(condition))) != 0) return;
  Pair(std::ranges::min(used_mutexes, {}, [&](UsedMutex mutex) {
    return std::max(mutex.address, Word(condition)) - std::min(mutex.address, Word(condition));
  }));
}

template <typename Wait>
int Waiting(const pthread_cond_t* condition, const pthread_mutex_t* mutex, Wait wait) {
  if (self.hidden == 0) {
    const Locked locked;
    waited_conditions.At(Mix(1, Word(condition))) = 1;
    Pair({Word(mutex), IsShared(mutex)});
  }
  Releasing(mutex, Order::kTentative);
  const int error = wait();
  Acquired(0, mutex, Order::kTentative);
  return error;
}

// Rounds use two objects in turn, or a slow thread would acquire what a fast one did after leaving.
std::uint64_t RoundOf(const pthread_barrier_t* barrier) {
  const Locked locked;
  std::uint64_t& state = barriers.At(Mix(1, Word(barrier)));
  const std::uint64_t count = state >> 32;
  if (count == 0) return Word(barrier);
  const std::uint64_t arrivals = state & UINT32_MAX;
  state = count << 32 | (arrivals + 1) % (2 * count);
  return Word(barrier) + arrivals / count;
}

}  // namespace

RACECHECK_HOOK(int, pthread_mutex_lock, pthread_mutex_t* object) {
  const bool was_holding = IsConsumerOfHeldWork();
  const int error = next(object);
  if (was_holding && !IsConsumerOfHeldWork()) {
    std::atomic_ref(SharedReplay()->result.was_locked_out) = true;
  }
  return MutexLocked(error, object);
}
RACECHECK_HOOK(int, pthread_mutex_trylock, pthread_mutex_t* object) {
  return MutexLocked(next(object), object);
}
RACECHECK_HOOK(int, pthread_mutex_timedlock, pthread_mutex_t* object, const timespec* end) {
  return MutexLocked(next(object, end), object);
}
RACECHECK_HOOK(int, pthread_mutex_clocklock, pthread_mutex_t* object, clockid_t clock,
               const timespec* end) {
  return MutexLocked(next(object, clock, end), object);
}
RACECHECK_HOOK(int, pthread_mutex_unlock, pthread_mutex_t* object) {
  Releasing(object, Order::kTentative);
  return next(object);
}

RACECHECK_HOOK(int, pthread_cond_signal, pthread_cond_t* object) {
  Signalling(object);
  return next(object);
}
RACECHECK_HOOK(int, pthread_cond_broadcast, pthread_cond_t* object) {
  Signalling(object);
  return next(object);
}
RACECHECK_HOOK(int, pthread_cond_wait, pthread_cond_t* object, pthread_mutex_t* mutex) {
  return Waiting(object, mutex, [&] { return next(object, mutex); });
}
RACECHECK_HOOK(int, pthread_cond_timedwait, pthread_cond_t* object, pthread_mutex_t* mutex,
               const timespec* end) {
  return Waiting(object, mutex, [&] { return next(object, mutex, end); });
}
RACECHECK_HOOK(int, pthread_cond_clockwait, pthread_cond_t* object, pthread_mutex_t* mutex,
               clockid_t clock, const timespec* end) {
  return Waiting(object, mutex, [&] { return next(object, mutex, clock, end); });
}

// The last two arguments are there only with O_CREAT, and passing them on is harmless without it.
RACECHECK_HOOK(sem_t*, sem_open, const char* name, int flags, ...) {
  va_list list;
  va_start(list, flags);
  const unsigned mode = va_arg(list, unsigned);
  const unsigned value = va_arg(list, unsigned);
  va_end(list);
  sem_t* object = next(name, flags, mode, value);
  const Locked locked;
  semaphore_names.At(Mix(1, Word(object))) = std::hash<std::string_view>()(name);
  return object;
}
RACECHECK_HOOK(int, sem_wait, sem_t* object) {
  return Acquired(next(object), object, Order::kIncidental);
}
RACECHECK_HOOK(int, sem_trywait, sem_t* object) {
  return Acquired(next(object), object, Order::kIncidental);
}
RACECHECK_HOOK(int, sem_timedwait, sem_t* object, const timespec* end) {
  return Acquired(next(object, end), object, Order::kIncidental);
}
RACECHECK_HOOK(int, sem_clockwait, sem_t* object, clockid_t clock, const timespec* end) {
  return Acquired(next(object, clock, end), object, Order::kIncidental);
}
RACECHECK_HOOK(int, sem_post, sem_t* object) {
  Releasing(object, Order::kIncidental);
  return next(object);
}

RACECHECK_HOOK(int, pthread_barrier_init, pthread_barrier_t* barrier,
               const pthread_barrierattr_t* attributes, unsigned count) {
  {
    const Locked locked;
    barriers.At(Mix(1, Word(barrier))) = std::uint64_t{count} << 32;
  }
  return next(barrier, attributes, count);
}
RACECHECK_HOOK(int, pthread_barrier_wait, pthread_barrier_t* barrier) {
  if (IsShared(barrier)) {
    Releasing(barrier, Order::kIncidental);
    const int result = next(barrier);
    Acquired(0, barrier, Order::kIncidental);
    return result;
  }
  const std::uint64_t round = RoundOf(barrier);
  Release(round, Order::kPromised);
  const int result = next(barrier);
  Acquire(round, Order::kPromised);
  return result;
}

}  // namespace racecheck::probe
