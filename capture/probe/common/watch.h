// Sees the host's accesses to pinned and managed memory, by keeping their pages protected.
//
// A fault logs its byte as touched and the rest of its page as perhaps touched, and opens that one
// page: for reading if it was a read. The record can stand for the thread's later accesses only
// while nothing changes what the thread knows or has told, so every other record protects the open
// pages again. That costs a fault for each page that the host uses between two calls.
//
// Protection is not per thread: one thread can use unseen a page that another has open. Pages are
// therefore also protected when a thread starts, wakes from sleep or begins to wait for another.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace racecheck::probe {

// A fault must tell a read from a write.
#if defined(__x86_64__)
inline constexpr bool kCanWatch = true;
#else
inline constexpr bool kCanWatch = false;
#endif

struct Fault {
  enum Kind : std::uint8_t { kRead, kWrite, kExecute };
  std::uintptr_t address;
  std::uintptr_t pc;
  std::uintptr_t sp;
  Kind kind;
};

// True if the fault is the watch's doing, and the instruction can run again.
bool HandleFault(const Fault& fault);

// Whether any of these bytes is watched. One load if nothing is.
bool IsWatched(const void* address, std::size_t size);

// Logs that a system call, made from `pc` with the stack pointer `sp`, used exactly these bytes.
void LogTransfer(const void* address, std::size_t size, bool write, std::uintptr_t pc,
                 std::uintptr_t sp);

// As OpenHostMemory, for any number of ranges. Each Open needs a Close with the same bytes.
void OpenPages(std::uintptr_t begin, std::uintptr_t end);
void ClosePages(std::uintptr_t begin, std::uintptr_t end);

// Ends the watch for good, and says so in the report.
void StopWatching(std::string_view because_of);

// In signals.cc.
void InstallFaultHandler();
// Unblocks SIGSEGV on this thread, unknown to the program.
void KeepFaultsDeliverable();

}  // namespace racecheck::probe
