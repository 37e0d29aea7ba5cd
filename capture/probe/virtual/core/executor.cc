#include "capture/probe/virtual/core/executor.h"

#include <algorithm>
#include <thread>
#include <utility>

namespace racecheck::virtual_device {

struct Executor::Task {
  std::function<void()> work;
  Frontier successors;
  std::size_t awaited = 0;
  bool finished = false;
};

namespace {

bool Prune(Executor::Frontier& frontier) {
  std::erase_if(frontier, [](const auto& task) { return task->finished; });
  return frontier.empty();
}

bool Holds(const Executor::Frontier& frontier, const std::shared_ptr<Executor::Task>& task) {
  return std::find(frontier.begin(), frontier.end(), task) != frontier.end();
}

}  // namespace

void Executor::Run(Frontier& frontier, std::function<void()> work) {
  if (Finished(frontier)) {
    work();
  } else {
    RunOnWorker(frontier, std::move(work));
  }
}

void Executor::RunOnWorker(Frontier& frontier, std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  Prune(frontier);
  auto task = std::make_shared<Task>(Task{.work = std::move(work), .awaited = frontier.size()});
  for (const auto& earlier : frontier) earlier->successors.push_back(task);
  if (frontier.empty()) {
    ready_.push_back(task);
    Dispatch();
  }
  frontier = {std::move(task)};
}

void Executor::Merge(Frontier& into, const Frontier& from) {
  if (from.empty()) return;
  const std::lock_guard lock(mutex_);
  for (const auto& task : from) {
    // A task stands for those that it follows, which keeps a frontier as small as its streams.
    std::erase_if(into, [&](const auto& earlier) { return Holds(earlier->successors, task); });
    if (!Holds(into, task)) into.push_back(task);
  }
  Prune(into);
}

bool Executor::Finished(Frontier& frontier) {
  if (frontier.empty()) return true;
  const std::lock_guard lock(mutex_);
  return Prune(frontier);
}

void Executor::Wait(Frontier frontier) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return Prune(frontier); });
}

void Executor::WaitAtMost(Frontier frontier, std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [&] { return Prune(frontier); });
}

// Every ready task gets a worker, since those that are running may never return by themselves.
void Executor::Dispatch() {
  for (; std::cmp_less(idle_workers_, ready_.size()); ++idle_workers_) {
    std::thread(&Executor::Serve, this).detach();
  }
  changed_.notify_all();
}

void Executor::Serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return !ready_.empty(); });
    const std::shared_ptr<Task> task = std::move(ready_.front());
    ready_.pop_front();
    --idle_workers_;
    lock.unlock();
    std::exchange(task->work, nullptr)();
    lock.lock();
    ++idle_workers_;
    task->finished = true;
    for (auto& successor : std::exchange(task->successors, {})) {
      if (--successor->awaited == 0) ready_.push_back(std::move(successor));
    }
    Dispatch();
  }
}

}  // namespace racecheck::virtual_device
