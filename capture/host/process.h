// The state that the files of libracecheck_probe.so share: settings, threads and the one lock.
//
// Nothing calls malloc, the loader or the program while it holds the lock, so the lock can be taken
// inside an allocator and in a signal handler. The hooks are compiled without exceptions: a frame
// of theirs has no clean-up, and the program's own unwinder passes through it untroubled.
// Thread-local variables are compiled as initial-exec. Any other model calls __tls_get_addr, which
// can call malloc, and which a sanitizer replaces with a version that makes system calls.
#pragma once

#include <atomic>
#include <cerrno>
#include <cstdint>

#include "capture/log/host_records.h"

namespace racecheck::probe {

struct ThreadState {
  std::uint32_t id;           // 0 until ThisThreadId gives it one.
  std::uint32_t hidden;       // Live Hidden objects.
  std::uint32_t calls;        // Live Call objects.
  std::uint32_t locks;        // Live Locked objects.
  std::uint32_t in_function;  // Live HostFunctionScope objects.
  std::uint32_t turns;        // How many records of work it has logged.
  // For host_order.cc.
  std::uint32_t work;  // How many calls and accesses it has logged.
  std::uint32_t clock;
  std::uint32_t slot;
  std::uint64_t last_released;  // 1 + the shared object, if that was its last record.
  // For the watch.
  std::uint32_t key_pair;       // 0 until it opens a page.
  std::uint32_t removals_seen;  // BlocksRemoved at its last fault on a page that was not watched.
  bool has_hidden_access;       // It has faulted since it was last not hidden.
  bool follows_calls;           // Its system calls come to the watch.
  bool has_spawned;             // Its last one opened all pages for a child.
};

extern constinit thread_local ThreadState self;

std::uint32_t NewThreadId();
std::uint32_t ThisThreadId();

// Reads the environment and prepares for forks. Hooks can run before any constructor, so those that
// need a setting call it.
void Start();
bool WatchIsWanted();
bool WatchIsOn();
bool CopiesImages();
// Whether a probe of this kind has seen a call.
bool WasAnnounced(log::Probe::Kind kind);
// False in the child of vfork, which shares our memory but not our signal handlers.
bool IsOwnProcess();

// Holds the lock, which is recursive, and leaves errno as it found it.
class Locked {
 public:
  Locked();
  ~Locked();
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;

 private:
  int errno_;
};

// Each forgets the parent's state, in the child of a fork.
void ResetLog();
void ResetSites();
void ResetScriptFrames();
void ResetOrder();
void ResetWatch();

// The definition that ours hides, from a library that is always in the global scope.
void* NextInLibc(const char* name);

template <typename Function>
Function* CachedNext(std::atomic<void*>& cache, const char* name) {
  void* next = cache.load(std::memory_order_relaxed);
  if (next == nullptr) {
    next = NextInLibc(name);
    cache.store(next, std::memory_order_relaxed);
  }
  return reinterpret_cast<Function*>(next);
}

// The real `name`, as a function of the given type.
#define RACECHECK_NEXT(name, ...)                                     \
  ([] {                                                               \
    static constinit std::atomic<void*> cache{nullptr};               \
    return ::racecheck::probe::CachedNext<__VA_ARGS__>(cache, #name); \
  }())

// libc's `syscall`. It bypasses our hooks and is no cancellation point, so the lock may be held.
template <typename... Arguments>
long LibcSystemCall(long number, Arguments... arguments) {
  return RACECHECK_NEXT(syscall, long(long, ...))(number, arguments...);
}

// Starts the definition of the exported function `name`, in whose body `next` is the real one.
// It goes by another name in C++, which keeps it apart from libc's declarations and macros.
#define RACECHECK_HOOK(Result, name, ...)                                                   \
  struct Hook##name {                                                                       \
    __attribute__((visibility("default"), used)) static Result Run(__VA_ARGS__) asm(#name); \
    template <typename... Arguments>                                                        \
    static Result next(Arguments... arguments) {                                            \
      return RACECHECK_NEXT(name, Result(__VA_ARGS__))(arguments...);                       \
    }                                                                                       \
  };                                                                                        \
  Result Hook##name::Run(__VA_ARGS__)

}  // namespace racecheck::probe
