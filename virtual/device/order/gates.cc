#include "virtual/device/order/gates.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "common/dcheck.h"
#include "virtual/device/waiting.h"

namespace racecheck::virtual_gpu {

void Gates::Close(Frontier& pending, std::uint64_t priority) {
  const std::lock_guard lock(mutex_);
  const Key key = {priority, ++serial_};
  const auto reach = [this, key](Executor::Urgency) {
    const std::lock_guard lock(mutex_);
    if (closed_.contains(key)) reached_.insert(key);
    return Executor::Progress::kDone;
  };
  TheExecutor().Add(pending, CurrentThread().held, Executor::Kind::kNeverBlocks, reach);
  // Its kind tells other calls not to wait for it in passing.
  TheExecutor().Add(pending, closed_[key], Executor::Kind::kMaySuspend,
                    [](Executor::Urgency) { return Executor::Progress::kDone; });
  ++closed_count_;
  ++unfinished_;
  if (watched_pid_ == 0) {
    watched_pid_ = getpid();
    std::thread(&Gates::Watch, this).detach();
  }
  if (closed_count_ == 1) changed_.notify_all();
}

void Gates::Open(std::unique_lock<std::mutex>& lock, Key key) {
  DCHECK(closed_.contains(key));
  Frontier gate = std::move(closed_.extract(key).mapped());
  reached_.erase(key);
  --closed_count_;
  lock.unlock();
  TheExecutor().Release(gate);
  lock.lock();
  if (std::cmp_equal(--unfinished_, closed_.size())) changed_.notify_all();
}

bool Gates::OpenNext() {
  std::unique_lock lock(mutex_);
  if (reached_.empty()) return false;
  Open(lock, *reached_.rbegin());
  return true;
}

void Gates::OpenAll() {
  if (closed_count_ == 0) return;
  std::unique_lock lock(mutex_);
  // Another thread may close gates as fast as this one opens them.
  for (std::size_t left = closed_.size(); left != 0 && !closed_.empty(); --left) {
    Open(lock, reached_.empty() ? closed_.begin()->first : *reached_.rbegin());
  }
}

void Gates::OpenAllForExit() {
  if (watched_pid_ != getpid()) return;  // The work of a forked child is its parent's.
  OpenAll();
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::seconds(60),
                    [this] { return std::cmp_equal(unfinished_.load(), closed_.size()); });
}

bool Gates::IsAnyInTheWay(const Frontier& frontier) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(closed_, [&](const auto& gate) {
    return TheExecutor().IsInTheWay(gate.second.front(), frontier);
  });
}

void Gates::Watch() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !closed_.empty(); });
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    tick_();
  }
}

}  // namespace racecheck::virtual_gpu
