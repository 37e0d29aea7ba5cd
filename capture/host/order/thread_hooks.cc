// Interposes how threads and processes start, end and pause.
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "capture/host/log_file.h"
#include "capture/host/mapped.h"
#include "capture/host/order/host_order.h"
#include "capture/host/process.h"
#include "capture/host/thread_stacks.h"
#include "capture/host/watch/watch.h"

namespace racecheck::probe {
namespace {

constinit MappedTable thread_ids;  // By pthread_t.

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
  StartThreadUnderWatch();
  if (birth->hidden) {
    self = {.id = birth->inheritance.id, .hidden = 1, .calls = 1};
  } else {
    Inherit(birth->inheritance);
  }
  AddOwnStack();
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

pid_t Reaped(pid_t pid, const int* status) {
  const bool ended = status == nullptr || WIFEXITED(*status) || WIFSIGNALED(*status);
  if (pid > 0 && ended && self.hidden == 0 && LogIsOpen()) {
    NoteWork();
    Append(log::Thread{log::Thread::kReap, static_cast<std::uint32_t>(pid)});
  }
  return pid;
}

int Woken(int result) {
  NotePause();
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

RACECHECK_HOOK(pid_t, wait, int* status) { return Reaped(next(status), status); }
RACECHECK_HOOK(pid_t, waitpid, pid_t pid, int* status, int options) {
  return Reaped(next(pid, status, options), status);
}
RACECHECK_HOOK(pid_t, wait4, pid_t pid, int* status, int options, rusage* usage) {
  return Reaped(next(pid, status, options, usage), status);
}

RACECHECK_HOOK(int, sched_yield) { return Woken(next()); }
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
