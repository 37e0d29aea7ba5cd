#include "virtual/device/waiting.h"

#include <algorithm>
#include <atomic>

namespace racecheck::virtual_gpu {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constinit std::atomic<bool> has_skipped_kernels = false;
constinit std::atomic<bool> shares_memory = false;
constinit std::atomic<Clock::time_point> last_asked;
constinit std::atomic<Clock::duration> patience = Clock::duration(milliseconds(2000));

}  // namespace

Executor& TheExecutor() {
  static auto& executor = *new Executor;
  return executor;
}

void Wait(Thread& thread, Frontier& frontier) {
  TheExecutor().Release(thread.held);
  while (!Executor::Finished(frontier)) {
    NoteImpatience();
    const bool is_alone = !HasOtherThreads() && !shares_memory;
    if (is_alone && TheExecutor().AbandonIfStalled(frontier)) continue;
    TheExecutor().WaitAtMost(frontier, milliseconds(5));
  }
}

void FinishCall(Thread& thread) {
  Wait(thread, thread.awaited);
  // Most host functions return at once. Waiting for those makes each run like the last.
  TheExecutor().WaitAtMost(thread.settling, milliseconds(50));
  thread.settling.clear();
}

void NoteSkippedKernel() { has_skipped_kernels.store(true, std::memory_order_relaxed); }
void NoteSharedMemory() { shares_memory = true; }
void NoteImpatience() { last_asked = Clock::now(); }

bool GivesUp(Clock::time_point waiting_since) {
  const Clock::time_point until =
      has_skipped_kernels || shares_memory ? Clock::now() : last_asked.load();
  if (until - waiting_since <= patience.load()) return false;
  patience = std::max<Clock::duration>(patience.load() / 2, milliseconds(1));
  return true;
}

}  // namespace racecheck::virtual_gpu
