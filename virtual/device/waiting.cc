#include "virtual/device/waiting.h"

#include <algorithm>
#include <atomic>

#include "virtual/device/job/board.h"
#include "virtual/device/kernels/kernels.h"
#include "virtual/device/memory_map.h"
#include "virtual/device/order/pacer.h"

namespace racecheck::virtual_gpu {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr milliseconds kBetweenLooks(1000);

constinit std::atomic<bool> has_skipped_kernels = false;
constinit std::atomic<bool> shares_memory = false;
constinit std::atomic<Clock::duration> patience = Clock::duration(milliseconds(2000));

void LosePatience() { patience = std::max<Clock::duration>(patience.load() / 2, milliseconds(1)); }

// For a process whose caller waits.
bool IsBlocked() {
  return !HasOtherThreads() && !TheExecutor().HasHostWork() && !IsAnyDeviceComputing() &&
         DoWaitingLaunchesRepeat();
}

}  // namespace

Executor& TheExecutor() {
  static auto& executor = *new Executor;
  return executor;
}

void Wait(Thread& thread, Frontier& frontier) {
  TheExecutor().Release(thread.held);
  if (thread.has_waited) ThePacer().HostWaits(frontier);
  ThePacer().EndCall();
  for (Clock::time_point next_look; !Executor::Finished(frontier);) {
    if (shares_memory && Clock::now() > next_look) {
      OwnSharer().is_blocked = IsBlocked();
      next_look = Clock::now() + kBetweenLooks;
    }
    ThePacer().HostWaits(frontier);
    Urge(frontier);
    const bool is_alone = !HasOtherThreads() && !shares_memory && !ThePacer().IsHolding();
    if (is_alone && TheExecutor().AbandonIfStalled(frontier)) continue;
    TheExecutor().WaitAtMost(frontier, milliseconds(5));
  }
  if (shares_memory) OwnSharer().is_blocked = false;
}

void FinishCall(Thread& thread) {
  Wait(thread, thread.awaited);
  // Most host functions return at once. Waiting for those makes each run like the last. The limit
  // is well under the 50 ms by which the first few are delayed, so the host always goes before
  // them.
  TheExecutor().WaitAtMost(thread.settling, milliseconds(20));
  thread.settling.clear();
}

void NoteSkippedKernel() {
  has_skipped_kernels.store(true, std::memory_order_relaxed);
  if (shares_memory) OwnSharer().has_skipped_work = true;
}

bool SharesMemory() { return shares_memory; }

void NoteSharedMemory() {
  OwnSharer().has_skipped_work = has_skipped_kernels.load();
  shares_memory = true;
  TheMemoryMap().NoteRemapping();
}

void Urge(const Frontier& frontier) {
  if (TheExecutor().AbandonIfOverdue(frontier, patience.load())) LosePatience();
}

bool GivesUp(Clock::time_point waiting_since) {
  if (!has_skipped_kernels && !shares_memory) return false;
  if (Clock::now() - waiting_since <= patience.load()) return false;
  LosePatience();
  return true;
}

}  // namespace racecheck::virtual_gpu
