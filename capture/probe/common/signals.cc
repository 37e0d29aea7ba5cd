// Shares SIGSEGV between the watch and the program.
//
// Once memory is watched our handler stays installed. The program's action is kept here, and gets
// every fault that is not ours. A fault with SIGSEGV blocked would kill the process, so it is never
// blocked: SIGSTKFLT, which Linux does not use, is blocked in its place. The kernel thus saves,
// restores and hands down the program's choice just as it would have.
#include <pthread.h>
#include <ucontext.h>

#include <csignal>

#include "capture/probe/common/process.h"
#include "capture/probe/common/watch.h"

namespace racecheck::probe {
namespace {

using Action = struct sigaction;
using Handler = void (*)(int);

constexpr int kProxy = SIGSTKFLT;

bool installed = false;
Action programs_action;

int RealAction(int number, const Action* action, Action* old) {
  return RACECHECK_NEXT(sigaction, int(int, const Action*, Action*))(number, action, old);
}

int RealMask(int how, const sigset_t* set, sigset_t* old) {
  return RACECHECK_NEXT(pthread_sigmask, int(int, const sigset_t*, sigset_t*))(how, set, old);
}

sigset_t ForKernel(sigset_t set) {
  if (sigismember(&set, SIGSEGV) == 1) sigaddset(&set, kProxy);
  sigdelset(&set, SIGSEGV);
  return set;
}

void ForProgram(sigset_t* set) {
  if (set != nullptr && sigismember(set, kProxy) == 1) sigaddset(set, SIGSEGV);
}

Fault FaultOf(const siginfo_t& info, [[maybe_unused]] const ucontext_t& context) {
  Fault fault{reinterpret_cast<std::uintptr_t>(info.si_addr)};
#if defined(__x86_64__)
  constexpr greg_t kWriteBit = 2, kFetchBit = 16;
  const greg_t* registers = context.uc_mcontext.gregs;
  fault.pc = registers[REG_RIP];
  fault.sp = registers[REG_RSP];
  if ((registers[REG_ERR] & kWriteBit) != 0) fault.kind = Fault::kWrite;
  if ((registers[REG_ERR] & kFetchBit) != 0) fault.kind = Fault::kExecute;
#endif
  return fault;
}

// Does what the kernel would have done.
void PassOn(siginfo_t* info, ucontext_t* context) {
  Action action;
  {
    const Locked locked;
    action = programs_action;
    if ((action.sa_flags & SA_RESETHAND) != 0) programs_action.sa_handler = SIG_DFL;
  }
  const bool was_sent = info->si_code <= 0;
  if (was_sent && action.sa_handler == SIG_IGN) return;
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN ||
      (!was_sent && sigismember(&context->uc_sigmask, kProxy) == 1)) {
    // On return the instruction faults again, so a core dump shows the real place.
    const Action fatal{};
    RealAction(SIGSEGV, &fatal, nullptr);
    if (was_sent) raise(SIGSEGV);
    return;
  }
  sigset_t mask;
  sigorset(&mask, &context->uc_sigmask, &action.sa_mask);
  if ((action.sa_flags & SA_NODEFER) == 0) sigaddset(&mask, SIGSEGV);
  mask = ForKernel(mask);
  RealMask(SIG_SETMASK, &mask, nullptr);
  if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(SIGSEGV, info, context);
  } else {
    action.sa_handler(SIGSEGV);
  }
}

void OnFault(int, siginfo_t* info, void* pointer) {
  auto* context = static_cast<ucontext_t*>(pointer);
  if (info->si_code == SEGV_ACCERR && HandleFault(FaultOf(*info, *context))) return;
  PassOn(info, context);
}

// On the program's alternate stack if it wants that, or it could not report a stack overflow.
void InstallOwnAction() {
  Action own{};
  own.sa_sigaction = OnFault;
  own.sa_flags = SA_SIGINFO | SA_NODEFER | (programs_action.sa_flags & (SA_ONSTACK | SA_RESTART));
  sigfillset(&own.sa_mask);
  sigdelset(&own.sa_mask, SIGSEGV);
  RealAction(SIGSEGV, &own, nullptr);
}

int SetAction(int number, const Action* action, Action* old) {
  Start();
  if (!WatchIsOn()) return RealAction(number, action, old);
  Action wanted;
  if (action != nullptr) {
    wanted = *action;
    wanted.sa_mask = ForKernel(wanted.sa_mask);
  }
  Action previous{};
  int result = 0;
  if (number == SIGSEGV && IsOwnProcess()) {
    const Locked locked;
    if (installed) {
      previous = programs_action;
      if (action != nullptr) programs_action = wanted;
      InstallOwnAction();
    } else {
      RealAction(number, action == nullptr ? nullptr : &wanted, &previous);
    }
  } else {
    result = RealAction(number, action == nullptr ? nullptr : &wanted, &previous);
  }
  ForProgram(&previous.sa_mask);
  if (result == 0 && old != nullptr) *old = previous;
  return result;
}

Handler SetFaultHandler(Handler handler, unsigned flags) {
  Action action{};
  Action old;
  action.sa_handler = handler;
  action.sa_flags = flags;
  return SetAction(SIGSEGV, &action, &old) == 0 ? old.sa_handler : SIG_ERR;
}

template <typename Next>
int SetMask(int how, const sigset_t* set, sigset_t* old, Next next) {
  Start();
  if (!WatchIsOn()) return next(how, set, old);
  sigset_t mask;
  if (set != nullptr) {
    mask = ForKernel(*set);
    // A mask that was read from us has both. With SIGSEGV taken out, the proxy must go too.
    if (sigismember(set, SIGSEGV) == 0) sigdelset(&mask, kProxy);
  }
  const int result = next(how, set == nullptr ? nullptr : &mask, old);
  if (result == 0) ForProgram(old);
  return result;
}

}  // namespace

void InstallFaultHandler() {
  RealMask(SIG_BLOCK, nullptr, nullptr);  // These look up what the handler will need.
  RealAction(SIGSEGV, nullptr, nullptr);
  const Locked locked;
  if (installed) return;
  installed = true;
  RealAction(SIGSEGV, nullptr, &programs_action);
  InstallOwnAction();
}

void KeepFaultsDeliverable() {
  sigset_t mask;
  if (!WatchIsOn() || RealMask(SIG_BLOCK, nullptr, &mask) != 0) return;
  if (sigismember(&mask, SIGSEGV) != 1) return;
  mask = ForKernel(mask);
  RealMask(SIG_SETMASK, &mask, nullptr);
}

RACECHECK_HOOK(int, sigaction, int number, const Action* action, Action* old) {
  return SetAction(number, action, old);
}

RACECHECK_HOOK(Handler, signal, int number, Handler handler) {
  return number == SIGSEGV ? SetFaultHandler(handler, SA_RESTART) : next(number, handler);
}

// What `signal` means in strict ISO C.
RACECHECK_HOOK(Handler, __sysv_signal, int number, Handler handler) {
  return number == SIGSEGV ? SetFaultHandler(handler, SA_RESETHAND | SA_NODEFER)
                           : next(number, handler);
}

RACECHECK_HOOK(int, sigprocmask, int how, const sigset_t* set, sigset_t* old) {
  return SetMask(how, set, old, [](auto... arguments) { return next(arguments...); });
}

RACECHECK_HOOK(int, pthread_sigmask, int how, const sigset_t* set, sigset_t* old) {
  return SetMask(how, set, old, [](auto... arguments) { return next(arguments...); });
}

RACECHECK_HOOK(int, sigsuspend, const sigset_t* set) {
  if (!WatchIsOn()) return next(set);
  const sigset_t mask = ForKernel(*set);
  return next(&mask);
}

}  // namespace racecheck::probe
