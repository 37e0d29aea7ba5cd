#include "capture/host/watch/signals.h"

#include <pthread.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "capture/host/log_file.h"
#include "capture/host/process.h"
#include "capture/host/watch/system_calls.h"

namespace racecheck::probe {
namespace {

using Action = struct sigaction;
using Handler = void (*)(int);

constexpr int kProxy = SIGSTKFLT;
constexpr std::array kOwnSignals = {SIGSEGV, SIGTRAP, SIGSYS};

bool installed = false;
std::array<Action, kOwnSignals.size()> programs_actions;

bool IsOwn(int number) { return std::ranges::count(kOwnSignals, number) != 0; }

Action& ProgramsAction(int number) {
  return programs_actions[std::ranges::find(kOwnSignals, number) - kOwnSignals.begin()];
}

std::uint64_t BitOf(int number) { return std::uint64_t{1} << (number - 1); }

int RealAction(int number, const Action* action, Action* old) {
  return RACECHECK_NEXT(sigaction, int(int, const Action*, Action*))(number, action, old);
}

int RealMask(int how, const sigset_t* set, sigset_t* old) {
  return RACECHECK_NEXT(pthread_sigmask, int(int, const sigset_t*, sigset_t*))(how, set, old);
}

sigset_t ForKernel(sigset_t set) {
  std::uint64_t mask = 0;
  std::memcpy(&mask, &set, sizeof mask);
  mask = MaskForKernel(mask);
  std::memcpy(&set, &mask, sizeof mask);
  return set;
}

void ForProgram(sigset_t* set) {
  if (set != nullptr && sigismember(set, kProxy) == 1) sigaddset(set, SIGSEGV);
}

// Does what the kernel would have done.
void PassOn(int number, siginfo_t* info, ucontext_t* context) {
  ProtectOpenPages();  // A crash must not lose the accesses that wait to be logged.
  Action action;
  {
    const Locked locked;
    action = ProgramsAction(number);
    if ((action.sa_flags & SA_RESETHAND) != 0) ProgramsAction(number).sa_handler = SIG_DFL;
  }
  const bool was_sent = info->si_code <= 0;
  const bool is_fault = number == SIGSEGV && !was_sent;
  if (was_sent && action.sa_handler == SIG_IGN) return;
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN ||
      (is_fault && sigismember(&context->uc_sigmask, kProxy) == 1)) {
    // On return a fault happens again, so a core dump shows the real place. Our own handler would
    // be missed by the calls that raise any other signal.
    StopFollowingSystemCalls();
    const Action fatal{};
    RealAction(number, &fatal, nullptr);
    if (!is_fault) raise(number);
    return;
  }
  sigset_t mask;
  sigorset(&mask, &context->uc_sigmask, &action.sa_mask);
  if ((action.sa_flags & SA_NODEFER) == 0) sigaddset(&mask, number);
  mask = ForKernel(mask);
  RealMask(SIG_SETMASK, &mask, nullptr);
  if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(number, info, context);
  } else {
    action.sa_handler(number);
  }
}

void OnSignal(int number, siginfo_t* info, void* pointer) {
  auto* context = static_cast<ucontext_t*>(pointer);
  if (number == SIGSEGV && HandleFault(*info, *context)) return;
  if (number == SIGTRAP && HandleStep(*info, *context)) return;
  if (number == SIGSYS && HandleSystemCall(*info, *context)) return;
  PassOn(number, info, context);
}

// On the program's alternate stack if it wants that, or it could not report a stack overflow. It
// bypasses libc, whose way back from a handler is a system call that would come to us again.
void InstallOwnAction(int number) {
  constexpr std::uint64_t kHasRestorer = 0x04000000;
  const struct {
    void (*handler)(int, siginfo_t*, void*);
    std::uint64_t flags;
    void (*restorer)();
    std::uint64_t mask;
  } own = {OnSignal,
           SA_SIGINFO | SA_NODEFER | kHasRestorer |
               (ProgramsAction(number).sa_flags & (SA_ONSTACK | SA_RESTART)),
           racecheck_return_from_signal,
           // A system call must be interrupted by just what would have interrupted it.
           number == SIGSYS ? 0 : MaskForKernel(~std::uint64_t{0})};
  SystemCall{SYS_rt_sigaction, {static_cast<unsigned>(number), Word(&own), 0, sizeof own.mask}}
      .Make();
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
  if (IsOwn(number) && IsOwnProcess()) {
    const Locked locked;
    if (installed) {
      previous = ProgramsAction(number);
      if (action != nullptr) ProgramsAction(number) = wanted;
      InstallOwnAction(number);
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

Handler SetHandler(int number, Handler handler, unsigned flags) {
  Action action{};
  Action old;
  action.sa_handler = handler;
  action.sa_flags = flags;
  return SetAction(number, &action, &old) == 0 ? old.sa_handler : SIG_ERR;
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

std::uint64_t MaskForKernel(std::uint64_t mask) {
  if ((mask & BitOf(SIGSEGV)) != 0) mask |= BitOf(kProxy);
  for (const int number : kOwnSignals) mask &= ~BitOf(number);
  return mask;
}

void InstallHandlers() {
  RealMask(SIG_BLOCK, nullptr, nullptr);  // These look up what the handler will need.
  RealAction(SIGSEGV, nullptr, nullptr);
  const Locked locked;
  if (installed) return;
  installed = true;
  for (const int number : kOwnSignals) {
    RealAction(number, nullptr, &ProgramsAction(number));
    InstallOwnAction(number);
  }
}

void KeepSignalsDeliverable() {
  std::uint64_t mask = 0;
  SystemCall{SYS_rt_sigprocmask, {SIG_BLOCK, 0, Word(&mask), sizeof mask}}.Make();
  const std::uint64_t wanted = MaskForKernel(mask);
  if (wanted == mask) return;
  SystemCall{SYS_rt_sigprocmask, {SIG_SETMASK, Word(&wanted), 0, sizeof mask}}.Make();
}

RACECHECK_HOOK(int, sigaction, int number, const Action* action, Action* old) {
  return SetAction(number, action, old);
}

RACECHECK_HOOK(Handler, signal, int number, Handler handler) {
  return IsOwn(number) ? SetHandler(number, handler, SA_RESTART) : next(number, handler);
}

// What `signal` means in strict ISO C.
RACECHECK_HOOK(Handler, __sysv_signal, int number, Handler handler) {
  return IsOwn(number) ? SetHandler(number, handler, SA_RESETHAND | SA_NODEFER)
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
