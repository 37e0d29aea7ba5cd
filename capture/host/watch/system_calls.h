// Keeps system calls working on watched pages, where the kernel would fail them with EFAULT.
//
// Hooks on libc would not do: stdio and the locks make their calls past them, and a small
// registered block shares its pages with such data. So once memory is watched, each thread asks the
// kernel for syscall user dispatch, which turns every system call into a SIGSYS. The handler makes
// the call with the pages open, from a range of code that is exempt.
#pragma once

#include <ucontext.h>

#include <csignal>
#include <cstdint>

extern "C" {
// Ends a signal handler, from the exempt range.
void racecheck_return_from_signal();
}

namespace racecheck::probe {

struct SystemCall {
  // Makes it from the exempt range. It returns what the kernel does, and leaves errno alone.
  long Make() const;

  long number = 0;
  std::uint64_t arguments[6] = {};
};

// For this thread. False if the kernel cannot, as before Linux 5.11.
bool StartFollowingSystemCalls();
void StopFollowingSystemCalls();

// True if the signal stood for a system call, which has now been made.
bool HandleSystemCall(const siginfo_t& info, ucontext_t& context);

}  // namespace racecheck::probe
