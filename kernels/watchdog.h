// Tells a hang from a long wait. Threads that may yet release a waiter count as busy. The watchdog
// fires only when none is, and nothing has been posted for a whole timeout, so a slow kernel or a
// loaded machine cannot set it off.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace racecheck::kernels {

class Watchdog {
 public:
  explicit Watchdog(std::chrono::milliseconds timeout = std::chrono::seconds(1))
      : timeout_(timeout) {}

  void BeginWork() { busy_.fetch_add(1, std::memory_order_relaxed); }
  void EndWork() { busy_.fetch_sub(1, std::memory_order_relaxed); }

  // Wakes the waiters, after a flag has changed.
  void Post();
  // Read this before testing a flag, and pass it to Wait if the test fails.
  uint32_t posts() const { return posts_.load(std::memory_order_acquire); }
  // Sleeps, no longer busy, until the next Post. False if the watchdog has fired.
  bool Wait(uint32_t posts_seen);

  // Once true, it stays so, and every wait fails.
  bool fired() const { return fired_.load(std::memory_order_relaxed); }

 private:
  const std::chrono::milliseconds timeout_;
  std::atomic<int> busy_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::atomic<uint32_t> posts_ = 0;
  std::atomic<bool> fired_ = false;
};

}  // namespace racecheck::kernels
