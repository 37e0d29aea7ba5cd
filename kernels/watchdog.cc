#include "kernels/watchdog.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ctime>

namespace racecheck::kernels {
namespace {

// Time is counted in naps, so that a process that was stopped does not wake to find itself late.
constexpr std::chrono::milliseconds kNap(10);

}  // namespace

void Watchdog::Post() {
  posts_.fetch_add(1, std::memory_order_release);
  // A wake-up that is missed here costs the sleeper one nap.
  if (sleepers_.load(std::memory_order_relaxed) == 0) return;
  syscall(SYS_futex, &posts_, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

bool Watchdog::Wait(uint32_t posts_seen) {
  constexpr timespec kNapTime{.tv_nsec = std::chrono::nanoseconds(kNap).count()};
  EndWork();
  sleepers_.fetch_add(1, std::memory_order_relaxed);
  for (std::chrono::milliseconds quiet(0); posts() == posts_seen && !fired();) {
    if (quiet >= timeout_) {
      fired_.store(true, std::memory_order_relaxed);
      break;
    }
    syscall(SYS_futex, &posts_, FUTEX_WAIT_PRIVATE, posts_seen, &kNapTime, nullptr, 0);
    quiet = busy_.load(std::memory_order_relaxed) > 0 ? std::chrono::milliseconds(0) : quiet + kNap;
  }
  sleepers_.fetch_sub(1, std::memory_order_relaxed);
  BeginWork();
  return !fired();
}

}  // namespace racecheck::kernels
