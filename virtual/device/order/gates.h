// Holds work back in its stream, as a busy GPU may.
//
// A gate is a task that does nothing, and does not start until it is opened. What it held then runs
// on the thread that opens it. No poller takes part, so a run repeats.
//
// It is thread-safe. Closing a gate needs the stand-in's lock, and opening one must not hold it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "virtual/device/devices.h"

namespace racecheck::virtual_gpu {

// It must never be destroyed, since its thread is detached.
class Gates {
 public:
  // The host may wait for work without a call, as by spinning on a flag. So while any gate is
  // closed, a thread of ours calls `tick` about once a millisecond.
  // `unfinished` counts the gates that are closed, or whose opening is still running work.
  Gates(std::function<void()> tick, std::atomic<int>& unfinished)
      : tick_(std::move(tick)), unfinished_(unfinished) {}

  // Adds one after `pending`, which then stands for it.
  void Close(Frontier& pending, std::uint64_t priority = 0);
  std::size_t closed_count() const { return closed_count_; }

  // Of the gates that their streams have reached, opens that of highest priority. False if none.
  bool OpenNext();
  // One at a time, as long as any has been reached.
  void OpenAll();
  // The same, for a process that is ending. It also waits for what other threads have let through.
  void OpenAllForExit();

  bool IsAnyInTheWay(const Frontier& frontier);

 private:
  using Key = std::pair<std::uint64_t, std::uint64_t>;  // A priority, and a serial.

  void Open(std::unique_lock<std::mutex>& lock, Key key);
  void Watch();

  const std::function<void()> tick_;
  std::atomic<int>& unfinished_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Key, Frontier> closed_;
  std::set<Key> reached_;  // Of those.
  std::atomic<std::size_t> closed_count_ = 0;
  std::uint64_t serial_ = 0;
  std::atomic<int> watched_pid_ = 0;
};

}  // namespace racecheck::virtual_gpu
