// Tells a hang from a long wait. Every thread that may yet release a waiter is counted as busy,
// except while it sleeps on a Condition. Whoever wakes a sleeper counts it again, so a thread that
// could run is busy however long the system keeps it from a processor. The watchdog fires only when
// no thread has been busy for a whole timeout.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace racecheck::kernels {

class Watchdog {
 public:
  // A condition variable for counted threads. All its calls are made with one mutex held.
  class Condition {
   public:
    explicit Condition(Watchdog& watchdog) : watchdog_(watchdog) {}

    // Returns after the next WakeAll.
    void Sleep(std::unique_lock<std::mutex>& lock);
    void WakeAll();

   private:
    friend class Watchdog;

    // Returns the count of wake-ups so far.
    uint64_t GoIdle();

    Watchdog& watchdog_;
    std::condition_variable woken_;
    uint64_t wake_ups_ = 0;
    int sleepers_ = 0;
  };

  explicit Watchdog(std::chrono::milliseconds timeout = std::chrono::seconds(1))
      : timeout_(timeout) {}

  // Count a thread before it starts, and until it ends.
  void BeginWork(int threads = 1) { busy_.fetch_add(threads, std::memory_order_relaxed); }
  void EndWork() { busy_.fetch_sub(1, std::memory_order_relaxed); }

  // Wakes the waiters, after a flag has changed.
  void Post();
  // Read this before testing a flag, and pass it to Wait if the test fails.
  uint32_t posts() const { return posts_.load(); }
  // Sleeps until the next Post. False if the watchdog has fired.
  bool Wait(uint32_t posts_seen);

  // Once true, it stays so, and every wait fails.
  bool fired() const { return fired_.load(std::memory_order_relaxed); }

 private:
  void SleepOrFire(std::unique_lock<std::mutex>& lock);

  const std::chrono::milliseconds timeout_;
  std::atomic<int> busy_ = 0;
  std::atomic<int> waiters_ = 0;  // Spares Post the mutex while there are none.
  std::atomic<uint32_t> posts_ = 0;
  std::atomic<bool> fired_ = false;
  std::mutex mutex_;
  Condition posted_{*this};
};

}  // namespace racecheck::kernels
