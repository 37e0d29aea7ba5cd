// The order that std::call_once gives, and with it libstdc++'s futures.
//
// A std::promise or std::packaged_task is fulfilled under call_once, on a flag in its shared state.
// A reader that comes early waits on a futex beside that flag. One that comes late calls nothing of
// libc's, but does make a virtual call on the state. So a fulfilled state gets a copy of its table
// of virtual functions, in which that one is ours. Only the threads that read a future follow it.
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <cstdarg>
#include <cstddef>
#include <cstring>

#include "capture/host/mapped.h"
#include "capture/host/order/host_order.h"
#include "capture/host/probe.h"
#include "capture/host/process.h"
#include "capture/host/watch/watch.h"

namespace racecheck::probe {
namespace {

struct FutureState;

// The table of std::__future_base::_State_baseV2 and its heirs, from two words before its start.
struct VirtualTable {
  std::ptrdiff_t offset_to_top;
  std::uintptr_t type;
  void* destructors[2];
  void (*before_waiting)(FutureState*);  // _M_complete_async.
  void* others[4];                       // A std::packaged_task has the most.
};

struct HookedTable {
  VirtualTable table;
  void (*original)(FutureState*);
};

struct FutureState {
  char* table_start() const { return start - offsetof(VirtualTable, destructors); }

  char* start;
  void* result;
  unsigned status;  // The futex.
  bool retrieved;
  pthread_once_t once;
};

bool Peek(std::uintptr_t address, void* out, std::size_t size) {
  const iovec local{out, size};
  const iovec remote{reinterpret_cast<void*>(address), size};
  return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) > 0;
}

// Null unless a future's state lies there. That of std::async is left out, since its future joins
// the thread.
FutureState* FutureStateAt(std::uintptr_t address) {
  constexpr std::size_t kWord = sizeof(std::uintptr_t);
  std::uintptr_t table = 0;
  std::uintptr_t type = 0;
  std::uintptr_t name = 0;
  char text[48] = {};
  const int saved = errno;
  const bool has_name = Peek(address, &table, kWord) && Peek(table - kWord, &type, kWord) &&
                        Peek(type + kWord, &name, kWord) && Peek(name, text, sizeof text - 1);
  errno = saved;
  const bool is_state = has_name && std::strstr(text, "__future_base") != nullptr &&
                        std::strstr(text, "_Async_state") == nullptr;
  return is_state ? reinterpret_cast<FutureState*>(address) : nullptr;
}

void BeforeWaiting(FutureState* state) {
  Acquire(Word(&state->once));
  reinterpret_cast<const HookedTable*>(state->table_start())->original(state);
}

void HookReaders(FutureState& state) {
  static constinit MappedTable copies;  // By the original.
  const Locked locked;
  std::uint64_t& copy = copies.At(Mix(1, Word(state.start)));
  if (copy == 0) {
    auto* hooked = MapZeroed<HookedTable>(1);
    Peek(Word(state.table_start()), &hooked->table, sizeof hooked->table);
    hooked->original = hooked->table.before_waiting;
    hooked->table.before_waiting = BeforeWaiting;
    copy = Word(&hooked->table) + offsetof(VirtualTable, destructors);
  }
  std::atomic_ref(state.start).store(reinterpret_cast<char*>(copy));
}

struct Once {
  const pthread_once_t* control;
  void (*routine)();
};
constinit thread_local Once pending_once{};

// The release must be logged before any other caller returns. Libraries set themselves up under
// call_once on whichever thread comes first, which proves no order for that thread's other work.
void RunOnce() {
  const Once once = pending_once;
  const std::uint32_t work_before = self.work;
  once.routine();
  if (!OrderMatters()) return;
  FutureState* state = FutureStateAt(Word(once.control) - offsetof(FutureState, once));
  if (state != nullptr || self.work != work_before) Release(Word(once.control));
  if (state != nullptr) HookReaders(*state);
}

}  // namespace

RACECHECK_HOOK(int, pthread_once, pthread_once_t* control, void (*routine)()) {
  if (self.hidden != 0) return next(control, routine);
  pending_once = {control, routine};
  const int error = next(control, RunOnce);
  if (error == 0) Acquire(Word(control));
  return error;
}

// Any other futex is called only if a thread happens to block, so a verdict cannot rest on it.
RACECHECK_HOOK(long, syscall, long number, ...) {
  long a[6];
  va_list list;
  va_start(list, number);
  for (long& argument : a) argument = va_arg(list, long);
  va_end(list);
  FollowSystemCalls();
  const long result = next(number, a[0], a[1], a[2], a[3], a[4], a[5]);
  FollowSystemCalls();  // The watch may have begun while it blocked.
  const long command = a[1] & FUTEX_CMD_MASK;
  if (number != SYS_futex || (command != FUTEX_WAIT && command != FUTEX_WAIT_BITSET)) return result;
  const std::uintptr_t state = a[0] - offsetof(FutureState, status);
  const std::uintptr_t once = state + offsetof(FutureState, once);
  if (WasReleased(once) && FutureStateAt(state) != nullptr) Acquire(once);
  return result;
}

}  // namespace racecheck::probe
