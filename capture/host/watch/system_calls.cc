#include "capture/host/watch/system_calls.h"

#include <linux/prctl.h>
#include <sched.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "capture/host/log_file.h"
#include "capture/host/process.h"
#include "capture/host/watch/keys.h"
#include "capture/host/watch/pages.h"
#include "capture/host/watch/signals.h"
#include "capture/host/watch/system_call_memory.h"

// The exempt range. Unwinders know the way back from a signal by its bytes, if no table covers it.
// Each stub makes a call with the program's own registers and stack, and jumps to its own slot.
asm(R"(
  .pushsection .text
  .hidden racecheck_exempt_begin, racecheck_exempt_end, racecheck_make_system_call
  .hidden racecheck_return_from_signal, racecheck_call_stubs, racecheck_stub_returns
  .globl racecheck_return_from_signal
racecheck_exempt_begin:
racecheck_make_system_call:
  .cfi_startproc
  endbr64
  mov %rdi, %rax
  mov 0(%rsi), %rdi
  mov 16(%rsi), %rdx
  mov 24(%rsi), %r10
  mov 32(%rsi), %r8
  mov 40(%rsi), %r9
  mov 8(%rsi), %rsi
  syscall
  ret
  .cfi_endproc
  nop
racecheck_return_from_signal:
  movq $15, %rax
  syscall
racecheck_call_stubs:
  .set slot, 0
  .rept 64
  syscall
  jmp *(racecheck_stub_returns + slot)(%rip)
  .set slot, slot + 8
  .endr
racecheck_exempt_end:
  .popsection
  .pushsection .bss
  .balign 8
racecheck_stub_returns:
  .zero 64 * 8
  .popsection
)");

#pragma GCC visibility push(hidden)
extern "C" {
extern const char racecheck_exempt_begin[];
extern const char racecheck_exempt_end[];
extern const char racecheck_call_stubs[];
extern greg_t racecheck_stub_returns[64];
long racecheck_make_system_call(long number, const std::uint64_t* arguments);
}
#pragma GCC visibility pop

namespace racecheck::probe {
namespace {

constexpr std::size_t kStubBytes = 8;
constexpr int kUserDispatchCode = 2;  // SYS_USER_DISPATCH, which libc's headers may lack.

// For a call that changes the stack, the registers or the thread itself, which the return from a
// handler would undo. The thread makes it once the handler has returned.
void MakeInPlace(ucontext_t& context) {
  greg_t& pc = context.uc_mcontext.gregs[REG_RIP];
  const Locked locked;
  const std::span<greg_t> slots(racecheck_stub_returns);
  // A process has a handful of such places. The last slot serves any beyond that.
  const auto slot = std::find_if(slots.begin(), slots.end() - 1,
                                 [&](greg_t taken) { return taken == 0 || taken == pc; });
  *slot = pc;
  pc = reinterpret_cast<greg_t>(racecheck_call_stubs + (slot - slots.begin()) * kStubBytes);
}

// A child that shares our memory but is no thread, as posix_spawn's, has no handlers of ours. The
// parent waits for it, and closes the pages at its next call.
void PrepareChild(std::uint64_t flags) {
  if ((flags & CLONE_VM) == 0 || (flags & CLONE_THREAD) != 0) return;
  const Locked locked;
  OpenAllPages();
  self.has_spawned = (flags & CLONE_VFORK) != 0;
}

// Points `argument` at `copy`, a mask that blocks none of our signals.
void ReplaceMask(std::uint64_t& argument, std::uint64_t& copy) {
  if (argument == 0) return;
  copy = MaskForKernel(*reinterpret_cast<const std::uint64_t*>(argument));
  argument = Word(&copy);
}

long MakeWithSafeMask(SystemCall call, ucontext_t& context) {
  std::uint64_t mask = 0;
  std::uint64_t mask_and_size[2] = {};
  switch (call.number) {
    case SYS_rt_sigprocmask: {
      // Programs test whether an address is readable by giving it with a wrong first argument.
      if (static_cast<unsigned>(call.arguments[0]) > SIG_SETMASK) break;
      ReplaceMask(call.arguments[1], mask);
      const long result = MakeWithPagesOpen(call, context);
      SystemCall{SYS_rt_sigprocmask, {SIG_BLOCK, 0, Word(&context.uc_sigmask), sizeof mask}}.Make();
      return result;
    }
    case SYS_rt_sigsuspend:
      ReplaceMask(call.arguments[0], mask);
      break;
    case SYS_ppoll:
      ReplaceMask(call.arguments[3], mask);
      break;
    case SYS_epoll_pwait:
    case SYS_epoll_pwait2:
      ReplaceMask(call.arguments[4], mask);
      break;
    case SYS_pselect6:
      if (call.arguments[5] == 0) break;
      std::memcpy(mask_and_size, reinterpret_cast<void*>(call.arguments[5]), sizeof mask_and_size);
      ReplaceMask(mask_and_size[0], mask);
      call.arguments[5] = Word(mask_and_size);
      break;
    default:
      break;
  }
  return MakeWithPagesOpen(call, context);
}

}  // namespace

long SystemCall::Make() const { return racecheck_make_system_call(number, arguments); }

bool StartFollowingSystemCalls() {
  if (self.follows_calls) return true;
  KeepSignalsDeliverable();
  const SystemCall start = {
      SYS_prctl,
      {PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, Word(racecheck_exempt_begin),
       Word(racecheck_exempt_end) - Word(racecheck_exempt_begin)}};
  self.follows_calls = start.Make() == 0;
  return self.follows_calls;
}

void StopFollowingSystemCalls() {
  SystemCall{SYS_prctl, {PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF}}.Make();
}

bool HandleSystemCall(const siginfo_t& info, ucontext_t& context) {
  if (info.si_code != kUserDispatchCode) return false;
  SetRights(Rights::kAllPages);
  greg_t* registers = context.uc_mcontext.gregs;
  SystemCall call = {registers[REG_RAX]};
  std::ranges::transform(
      std::initializer_list<int>{REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9},
      call.arguments, [&](int name) { return registers[name]; });
  if (std::exchange(self.has_spawned, false)) ProtectOpenPages();
  switch (call.number) {
    case SYS_rt_sigreturn:
      registers[REG_RIP] = reinterpret_cast<greg_t>(racecheck_return_from_signal);
      return true;
    case SYS_vfork:
      PrepareChild(CLONE_VM | CLONE_VFORK);
      break;
    case SYS_clone:
      PrepareChild(call.arguments[0]);
      break;
    case SYS_clone3:
      // Programs test for this call by giving it nothing.
      if (call.arguments[0] != 0)
        PrepareChild(*reinterpret_cast<std::uint64_t*>(call.arguments[0]));
      break;
    case SYS_fork:
    case SYS_sigaltstack:
    case SYS_pkey_alloc:
      break;
    default:
      registers[REG_RAX] = MakeWithSafeMask(call, context);
      return true;
  }
  MakeInPlace(context);
  return true;
}

}  // namespace racecheck::probe
