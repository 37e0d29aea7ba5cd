#include "capture/host/thread_stacks.h"

#include <pthread.h>
#include <sys/auxv.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>

#include "capture/host/mapped.h"
#include "capture/host/pageable.h"
#include "capture/host/probe.h"
#include "capture/host/process.h"
#include "capture/host/watch/watch.h"

namespace racecheck::probe {
namespace {

constinit MappedVector<AddressRange> stacks;
constinit thread_local AddressRange own_stack{};

void RemoveOwnStack(void*) {
  LogFree(own_stack);
  EndThreadUnderWatch();
  const Locked locked;
  stacks.EraseIf([](AddressRange stack) { return stack == own_stack; });
}

// The kernel puts the program's name at the top of it.
AddressRange FirstStack() {
  constexpr rlim_t kMostBytes = rlim_t{1} << 32;
  rlimit limit = {};
  getrlimit(RLIMIT_STACK, &limit);
  const std::uintptr_t top = getauxval(AT_EXECFN);
  return {top - std::min(limit.rlim_cur, kMostBytes), top};
}

// Programs take it from the heap, as Python's faulthandler does.
AddressRange OwnSignalStack() {
  stack_t stack = {};
  sigaltstack(nullptr, &stack);
  return AddressRange::Sized(Word(stack.ss_sp), stack.ss_size);
}

}  // namespace

void AddOwnStack() {
  const Hidden hidden;
  static const pthread_key_t kAtExit = [] {
    pthread_key_t key{};
    pthread_key_create(&key, RemoveOwnStack);
    return key;
  }();
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return;
  void* lowest = nullptr;
  std::size_t size = 0;
  pthread_attr_getstack(&attributes, &lowest, &size);
  pthread_attr_destroy(&attributes);
  own_stack = AddressRange::Sized(Word(lowest), size);
  pthread_setspecific(kAtExit, &own_stack);
  const Locked locked;
  stacks.Append(own_stack);
}

bool IsOnAStack(AddressRange bytes) {
  if (FirstStack().Overlaps(bytes) || OwnSignalStack().Overlaps(bytes)) return true;
  const Locked locked;
  return std::ranges::any_of(stacks, [&](AddressRange stack) { return stack.Overlaps(bytes); });
}

}  // namespace racecheck::probe
