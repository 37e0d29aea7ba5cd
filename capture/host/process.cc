#include "capture/host/process.h"

#include <dlfcn.h>
#include <link.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <string_view>

#include "capture/host/log_file.h"
#include "capture/host/probe.h"
#include "capture/host/watch/watch.h"
#include "capture/log/environment.h"

namespace racecheck::probe {

constinit thread_local ThreadState self{};

namespace {

enum LockState : int { kFree, kHeld, kAwaited };

constinit std::atomic<int> lock{kFree};
constinit std::atomic<bool> started{false};
constinit std::atomic<std::uint32_t> last_thread{1};
constinit std::atomic<std::uint32_t> generation{1};
constinit std::atomic<std::uint64_t> last_id{0};
pid_t own_pid = 0;
bool watch_is_wanted = false;
bool watch_is_on = false;
bool copies_images = false;

void Futex(int operation, int value) {
  LibcSystemCall(SYS_futex, &lock, operation, value, nullptr);
}

bool Holds(const char* variable, std::string_view wanted) {
  const char* value = std::getenv(variable);
  return value != nullptr && value == wanted;
}

// Otherwise the program's system calls and signal handlers bypass our hooks.
bool ComesBeforeLibc() {
  dl_find_object own;
  if (_dl_find_object(&own_pid, &own) != 0) return false;
  for (const link_map* map = own.dlfo_link_map; map != nullptr; map = map->l_next) {
    if (std::strstr(map->l_name, "/libc.so.") != nullptr) return true;
  }
  return false;
}

// The lock is not taken around the fork: an allocator's own handler might then wait for a thread
// that waits for us. So the child trusts nothing that another thread could have been changing.
void AfterForkInChild() {
  lock = kFree;
  own_pid = getpid();
  last_thread = 1;
  ++generation;
  self = {.id = 1, .hidden = self.hidden, .calls = self.calls, .in_function = self.in_function};
  HeldWork() = 0;
  ResetLog();
  ResetSites();
  ResetScriptFrames();
  ResetOrder();
  ResetWatch();
}

void BeforeFork() {
  if (self.hidden == 0 && LogIsOpen()) Append(log::Thread{log::Thread::kSpawn});
}

__attribute__((constructor)) void AtLoad() { Start(); }

}  // namespace

void Start() {
  if (started.load(std::memory_order_acquire) || environ == nullptr) return;
  Futex(FUTEX_WAKE_PRIVATE, 0);  // Looks `syscall` up now, which a signal handler could not.
  {
    const Locked locked;
    if (started) return;
    own_pid = getpid();
    copies_images = Holds(log::kCopyImagesVariable, "1");
    watch_is_wanted = !Holds(log::kWatchHostVariable, "0");
    watch_is_on = watch_is_wanted && ComesBeforeLibc();
    SetLogDirectory(std::getenv(log::kLogDirectoryVariable));
    started = true;
  }
  pthread_atfork(BeforeFork, nullptr, AfterForkInChild);
  StartThreadUnderWatch();
}

bool WatchIsWanted() { return watch_is_wanted; }
bool WatchIsOn() { return watch_is_on; }
bool CopiesImages() { return copies_images; }
bool IsOwnProcess() { return getpid() == own_pid; }

std::uint32_t NewThreadId() { return ++last_thread; }

std::uint32_t ThisThreadId() {
  if (self.id == 0) self.id = gettid() == getpid() ? 1 : NewThreadId();
  return self.id;
}

std::uint64_t NewId() { return ++last_id; }
std::uint32_t Generation() { return generation.load(std::memory_order_relaxed); }

// A signal handler that interrupts these sees a hidden thread that counts as holding the lock, so
// it neither logs nor waits.
Locked::Locked() : errno_(errno) {
  ++self.hidden;
  if (self.locks++ != 0) return;
  int expected = kFree;
  if (lock.compare_exchange_strong(expected, kHeld)) return;
  while (lock.exchange(kAwaited) != kFree) Futex(FUTEX_WAIT_PRIVATE, kAwaited);
}

Locked::~Locked() {
  if (self.locks == 1 && lock.exchange(kFree) == kAwaited) Futex(FUTEX_WAKE_PRIVATE, 1);
  --self.locks;
  --self.hidden;
  errno = errno_;
}

void* NextInLibc(const char* name) {
  const int saved = errno;
  // Before glibc 2.36, dlsym finds the oldest version, which these alone cannot stand.
  void* next = std::string_view(name).starts_with("pthread_cond_")
                   ? dlvsym(RTLD_NEXT, name, "GLIBC_2.3.2")
                   : nullptr;
  if (next == nullptr) next = dlsym(RTLD_NEXT, name);
  // We were loaded after libc, so nobody calls the hooks, but we need the real functions too.
  if (next == nullptr) next = dlsym(RTLD_DEFAULT, name);
  errno = saved;
  return next;
}

}  // namespace racecheck::probe
