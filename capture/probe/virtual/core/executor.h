// Carries out a virtual device's copies and host functions in stream order.
//
// Work runs at once, in the call that enqueues it, unless it follows a host function that has not
// returned. A host function may block until the program goes on, so it runs on another thread, and
// what follows it waits there. While none is running, frontiers are empty and nothing is allocated.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace racecheck::virtual_device {

class Executor {
 public:
  struct Task;
  // Unfinished work, such as all that a stream holds. Its user serialises access to it.
  using Frontier = std::vector<std::shared_ptr<Task>>;

  // Each runs `work` after `frontier`, which then stands for `work`.
  void Run(Frontier& frontier, std::function<void()> work);
  void RunOnWorker(Frontier& frontier, std::function<void()> work);

  void Merge(Frontier& into, const Frontier& from);
  bool Finished(Frontier& frontier);
  void Wait(Frontier frontier);
  void WaitAtMost(Frontier frontier, std::chrono::milliseconds patience);

 private:
  void Dispatch();
  void Serve();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Task>> ready_;
  int idle_workers_ = 0;
};

}  // namespace racecheck::virtual_device
