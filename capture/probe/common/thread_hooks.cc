// Interposes what threads and processes use to wait for each other.
#include <pthread.h>
#include <semaphore.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <string_view>
#include <utility>

#include "capture/probe/common/host_order.h"
#include "capture/probe/common/log_file.h"
#include "capture/probe/common/mapped.h"
#include "capture/probe/common/process.h"
#include "capture/probe/common/watch.h"

namespace racecheck::probe {
namespace {

constinit MappedTable thread_ids;  // By pthread_t.
constinit MappedTable barriers;    // By address: the count in the high half, arrivals in the low.

// The child of a fork has none of its parent's threads.
MappedTable& ThreadIds() {
  static std::uint32_t generation = 1;
  if (std::exchange(generation, Generation()) != Generation()) thread_ids = {};
  return thread_ids;
}

std::uint32_t IdOf(pthread_t thread) {
  if (pthread_equal(thread, pthread_self()) != 0) return ThisThreadId();
  const Locked locked;
  return ThreadIds().Get(Mix(1, thread));
}

struct Birth {
  pthread_t* handle;  // Null once it has been stored.
  void* (*routine)(void*);
  void* argument;
  Inheritance inheritance;
  bool hidden;
};

// Both the creator and the thread call it. The first stores the handle and the second frees
// `birth`. So the id is known to any join, and a thread may free its own handle at once.
void Register(Birth* birth, pthread_t thread) {
  {
    const Locked locked;
    if (birth->handle != nullptr) {
      *std::exchange(birth->handle, nullptr) = thread;
      ThreadIds().At(Mix(1, thread)) = birth->inheritance.id;
      return;
    }
  }
  const Hidden hidden;
  std::free(birth);
}

void* RunThread(void* pointer) {
  auto* birth = static_cast<Birth*>(pointer);
  void* (*routine)(void*) = birth->routine;
  void* argument = birth->argument;
  KeepFaultsDeliverable();
  if (birth->hidden) {
    self = {.id = birth->inheritance.id, .hidden = 1, .calls = 1};
  } else {
    Inherit(birth->inheritance);
  }
  Register(birth, pthread_self());
  return routine(argument);
}

template <typename Join>
int Joining(pthread_t thread, Join join) {
  if (self.hidden != 0 || !LogIsWanted()) return join();
  const std::uint32_t id = IdOf(thread);
  ProtectOpenPages();  // Or that thread would use this one's pages unseen.
  const int error = join();
  if (error == 0 && id != 0) LogJoin(id);
  return error;
}

// Whether it was made with PTHREAD_PROCESS_SHARED, as glibc marks that.
constexpr int kSharedBit = 128;
bool IsShared(const void*) { return false; }
bool IsShared(const pthread_mutex_t* mutex) { return (mutex->__data.__kind & kSharedBit) != 0; }
bool IsShared(const sem_t* semaphore) {
  return reinterpret_cast<const int*>(semaphore)[2] == kSharedBit;
}
bool IsShared(const pthread_barrier_t* barrier) {
  return reinterpret_cast<const int*>(barrier)[3] == kSharedBit;
}

template <typename Object>
void Releasing(const Object* object) {
  IsShared(object) ? ReleaseShared(kAllSharedLocks) : Release(Word(object));
}

template <typename Object>
int Acquired(int error, const Object* object) {
  if (error != 0 && error != EOWNERDEAD) return error;
  IsShared(object) ? AcquireShared(kAllSharedLocks) : Acquire(Word(object));
  return error;
}

// Readers do not order each other, so their releases go to a second object.
int AcquiredToWrite(int error, const pthread_rwlock_t* lock) {
  if (error == 0) Acquire(Word(lock) + 1);
  return Acquired(error, lock);
}

template <typename Wait>
int Waiting(const pthread_cond_t* condition, const pthread_mutex_t* mutex, Wait wait) {
  Releasing(mutex);
  const int error = wait();
  Acquired(0, mutex);
  return Acquired(error, condition);
}

bool Peek(std::uintptr_t address, void* out, std::size_t size) {
  const iovec local{out, size};
  const iovec remote{reinterpret_cast<void*>(address), size};
  return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) > 0;
}

// Whether `once` lies in the shared state of a std::promise or std::packaged_task, which libstdc++
// fulfils under std::call_once. That of std::async is left out, since its future joins the thread.
bool BelongsToPromise(const pthread_once_t* once) {
  constexpr std::size_t kOffsetInState = 24;
  constexpr std::size_t kWord = sizeof(std::uintptr_t);
  std::uintptr_t table = 0, type = 0, name = 0;
  char text[48] = {};
  const int saved = errno;
  const bool has_name = Peek(Word(once) - kOffsetInState, &table, kWord) &&
                        Peek(table - kWord, &type, kWord) && Peek(type + kWord, &name, kWord) &&
                        Peek(name, text, sizeof text - 1);
  errno = saved;
  return has_name && std::strstr(text, "__future_base") != nullptr &&
         std::strstr(text, "_Async_state") == nullptr;
}

struct Once {
  const pthread_once_t* control;
  void (*routine)();
};
constinit thread_local Once pending_once __attribute__((tls_model("initial-exec"))){};

// The release must be logged before any other caller returns.
void RunOnce() {
  const Once once = pending_once;
  once.routine();
  Release(Word(once.control));
  if (OrderMatters() && BelongsToPromise(once.control)) ReleaseToAll();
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

pid_t Reaped(pid_t pid, const int* status) {
  const bool ended = status == nullptr || WIFEXITED(*status) || WIFSIGNALED(*status);
  if (pid > 0 && ended && self.hidden == 0 && LogIsOpen()) {
    NoteWork();
    Append(log::Thread{log::Thread::kReap, static_cast<std::uint32_t>(pid)});
  }
  return pid;
}

// Sleeping orders nothing, but a thread that wakes must not find another's pages open.
int Woken(int result) {
  if (self.hidden == 0) ProtectOpenPages();
  return result;
}

}  // namespace

RACECHECK_HOOK(int, pthread_create, pthread_t* thread, const pthread_attr_t* attributes,
               void* (*routine)(void*), void* argument) {
  Start();
  const bool hidden = self.hidden != 0;
  auto* birth = static_cast<Birth*>(LogIsWanted() ? std::malloc(sizeof(Birth)) : nullptr);
  if (birth == nullptr) return next(thread, attributes, routine, argument);
  const Inheritance inheritance = hidden ? Inheritance{NewThreadId()} : LogCreate();
  *birth = {thread, routine, argument, inheritance, hidden};
  pthread_t handle;
  const int error = next(&handle, attributes, RunThread, birth);
  if (error == 0) {
    Register(birth, handle);
  } else {
    std::free(birth);
  }
  return error;
}

RACECHECK_HOOK(int, pthread_join, pthread_t thread, void** result) {
  return Joining(thread, [&] { return next(thread, result); });
}
RACECHECK_HOOK(int, pthread_tryjoin_np, pthread_t thread, void** result) {
  return Joining(thread, [&] { return next(thread, result); });
}
RACECHECK_HOOK(int, pthread_timedjoin_np, pthread_t thread, void** result, const timespec* end) {
  return Joining(thread, [&] { return next(thread, result, end); });
}
RACECHECK_HOOK(int, pthread_clockjoin_np, pthread_t thread, void** result, clockid_t clock,
               const timespec* end) {
  return Joining(thread, [&] { return next(thread, result, clock, end); });
}

RACECHECK_HOOK(int, pthread_setname_np, pthread_t thread, const char* name) {
  const int error = next(thread, name);
  const std::uint32_t id = error == 0 && self.hidden == 0 ? IdOf(thread) : 0;
  if (id != 0) Append(log::Thread{log::Thread::kName, id}, {name});
  return error;
}

RACECHECK_HOOK(int, pthread_mutex_lock, pthread_mutex_t* object) {
  return Acquired(next(object), object);
}
RACECHECK_HOOK(int, pthread_mutex_trylock, pthread_mutex_t* object) {
  return Acquired(next(object), object);
}
RACECHECK_HOOK(int, pthread_mutex_timedlock, pthread_mutex_t* object, const timespec* end) {
  return Acquired(next(object, end), object);
}
RACECHECK_HOOK(int, pthread_mutex_clocklock, pthread_mutex_t* object, clockid_t clock,
               const timespec* end) {
  return Acquired(next(object, clock, end), object);
}
RACECHECK_HOOK(int, pthread_mutex_unlock, pthread_mutex_t* object) {
  Releasing(object);
  return next(object);
}

// A pthread_spinlock_t is a volatile int.
RACECHECK_HOOK(int, pthread_spin_lock, int* object) { return Acquired(next(object), object); }
RACECHECK_HOOK(int, pthread_spin_trylock, int* object) { return Acquired(next(object), object); }
RACECHECK_HOOK(int, pthread_spin_unlock, int* object) {
  Releasing(object);
  return next(object);
}

RACECHECK_HOOK(int, pthread_rwlock_rdlock, pthread_rwlock_t* object) {
  return Acquired(next(object), object);
}
RACECHECK_HOOK(int, pthread_rwlock_tryrdlock, pthread_rwlock_t* object) {
  return Acquired(next(object), object);
}
RACECHECK_HOOK(int, pthread_rwlock_timedrdlock, pthread_rwlock_t* object, const timespec* end) {
  return Acquired(next(object, end), object);
}
RACECHECK_HOOK(int, pthread_rwlock_clockrdlock, pthread_rwlock_t* object, clockid_t clock,
               const timespec* end) {
  return Acquired(next(object, clock, end), object);
}
RACECHECK_HOOK(int, pthread_rwlock_wrlock, pthread_rwlock_t* object) {
  return AcquiredToWrite(next(object), object);
}
RACECHECK_HOOK(int, pthread_rwlock_trywrlock, pthread_rwlock_t* object) {
  return AcquiredToWrite(next(object), object);
}
RACECHECK_HOOK(int, pthread_rwlock_timedwrlock, pthread_rwlock_t* object, const timespec* end) {
  return AcquiredToWrite(next(object, end), object);
}
RACECHECK_HOOK(int, pthread_rwlock_clockwrlock, pthread_rwlock_t* object, clockid_t clock,
               const timespec* end) {
  return AcquiredToWrite(next(object, clock, end), object);
}
RACECHECK_HOOK(int, pthread_rwlock_unlock, pthread_rwlock_t* object) {
  if (OrderMatters()) Release(Word(object) + (object->__data.__cur_writer != 0 ? 0 : 1));
  return next(object);
}

RACECHECK_HOOK(int, sem_wait, sem_t* object) { return Acquired(next(object), object); }
RACECHECK_HOOK(int, sem_trywait, sem_t* object) { return Acquired(next(object), object); }
RACECHECK_HOOK(int, sem_timedwait, sem_t* object, const timespec* end) {
  return Acquired(next(object, end), object);
}
RACECHECK_HOOK(int, sem_clockwait, sem_t* object, clockid_t clock, const timespec* end) {
  return Acquired(next(object, clock, end), object);
}
RACECHECK_HOOK(int, sem_post, sem_t* object) {
  Releasing(object);
  return next(object);
}

RACECHECK_HOOK(int, pthread_cond_signal, pthread_cond_t* object) {
  Releasing(object);
  return next(object);
}
RACECHECK_HOOK(int, pthread_cond_broadcast, pthread_cond_t* object) {
  Releasing(object);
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

RACECHECK_HOOK(int, pthread_once, pthread_once_t* control, void (*routine)()) {
  if (self.hidden != 0) return next(control, routine);
  pending_once = {control, routine};
  return Acquired(next(control, RunOnce), control);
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
    ReleaseShared(kAllSharedLocks);
    const int result = next(barrier);
    AcquireShared(kAllSharedLocks);
    return result;
  }
  const std::uint64_t round = RoundOf(barrier);
  Release(round, Order::kPromised);
  const int result = next(barrier);
  Acquire(round, Order::kPromised);
  return result;
}

RACECHECK_HOOK(pid_t, wait, int* status) { return Reaped(next(status), status); }
RACECHECK_HOOK(pid_t, waitpid, pid_t pid, int* status, int options) {
  return Reaped(next(pid, status, options), status);
}
RACECHECK_HOOK(pid_t, wait4, pid_t pid, int* status, int options, rusage* usage) {
  return Reaped(next(pid, status, options, usage), status);
}

RACECHECK_HOOK(unsigned, sleep, unsigned seconds) { return Woken(next(seconds)); }
RACECHECK_HOOK(int, usleep, useconds_t microseconds) { return Woken(next(microseconds)); }
RACECHECK_HOOK(int, nanosleep, const timespec* time, timespec* left) {
  return Woken(next(time, left));
}
RACECHECK_HOOK(int, clock_nanosleep, clockid_t clock, int flags, const timespec* time,
               timespec* left) {
  return Woken(next(clock, flags, time, left));
}

}  // namespace racecheck::probe
