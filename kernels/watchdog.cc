#include "kernels/watchdog.h"

#include <utility>

namespace racecheck::kernels {
namespace {

// Time is counted in naps, so that a process that was stopped does not wake to find itself late.
constexpr std::chrono::milliseconds kNap(10);

}  // namespace

uint64_t Watchdog::Condition::GoIdle() {
  ++sleepers_;
  watchdog_.EndWork();
  return wake_ups_;
}

void Watchdog::Condition::Sleep(std::unique_lock<std::mutex>& lock) {
  woken_.wait(lock, [this, seen = GoIdle()] { return wake_ups_ != seen; });
}

void Watchdog::Condition::WakeAll() {
  if (sleepers_ == 0) return;
  watchdog_.BeginWork(std::exchange(sleepers_, 0));
  ++wake_ups_;
  woken_.notify_all();
}

void Watchdog::Post() {
  // Sequential consistency: either this sees the waiter, or the waiter sees this post.
  ++posts_;
  if (waiters_ == 0) return;
  const std::lock_guard lock(mutex_);
  posted_.WakeAll();
}

bool Watchdog::Wait(uint32_t posts_seen) {
  std::unique_lock lock(mutex_);
  ++waiters_;
  if (posts() == posts_seen && !fired()) SleepOrFire(lock);
  --waiters_;
  return !fired();
}

void Watchdog::SleepOrFire(std::unique_lock<std::mutex>& lock) {
  const auto woken = [this, seen = posted_.GoIdle()] { return posted_.wake_ups_ != seen; };
  for (std::chrono::milliseconds quiet(0); !posted_.woken_.wait_for(lock, kNap, woken);) {
    quiet = busy_.load(std::memory_order_relaxed) > 0 ? std::chrono::milliseconds(0) : quiet + kNap;
    if (quiet > timeout_) {
      fired_.store(true, std::memory_order_relaxed);
      return posted_.WakeAll();
    }
  }
}

}  // namespace racecheck::kernels
