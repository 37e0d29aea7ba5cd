// Shares SIGSEGV, SIGTRAP and SIGSYS between the watch and the program.
//
// Once memory is watched our handler stays installed. The program's actions are kept here, and get
// every signal that is not ours. One of ours that was blocked would kill the process, so the three
// never are. SIGSTKFLT, which Linux does not use, is blocked in SIGSEGV's place. The kernel thus
// saves, restores and hands down the program's choice just as it would have.
#pragma once

#include <ucontext.h>

#include <csignal>
#include <cstdint>

namespace racecheck::probe {

void InstallHandlers();

// Unblocks the three on this thread, unknown to the program.
void KeepSignalsDeliverable();

// A mask in the kernel's layout, changed as the hooks would have changed it.
std::uint64_t MaskForKernel(std::uint64_t mask);

// In faults.cc. Each is true if the signal was the watch's doing, and the thread can go on.
bool HandleFault(siginfo_t& info, ucontext_t& context);
bool HandleStep(const siginfo_t& info, ucontext_t& context);

}  // namespace racecheck::probe
