#include "virtual/device/executor.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "common/dcheck.h"

namespace racecheck::virtual_gpu {

struct Executor::Task {
  Step step;
  Kind kind = Kind::kNeverBlocks;
  std::uint64_t number = 0;  // In order of adding.
  std::size_t awaited = 0;   // Unfinished predecessors, and one more while it is held.
  Frontier successors;
  std::optional<std::chrono::steady_clock::time_point> in_the_way_since;
  bool has_suspended = false;
  std::atomic<bool> finished = false;
};

namespace {

constexpr std::chrono::microseconds kPollInterval(500);

bool Holds(const Executor::Frontier& frontier, const std::shared_ptr<Executor::Task>& task) {
  return std::ranges::find(frontier, task) != frontier.end();
}

bool Precedes(const std::shared_ptr<Executor::Task>& task, const Executor::Frontier& frontier) {
  std::set<const Executor::Task*> reached;
  for (Executor::Frontier open = {task}; !open.empty();) {
    const std::shared_ptr<Executor::Task> next = std::move(open.back());
    open.pop_back();
    if (Holds(frontier, next)) return true;
    if (!reached.insert(next.get()).second) continue;
    open.insert(open.end(), next->successors.begin(), next->successors.end());
  }
  return false;
}

}  // namespace

void Executor::Add(Frontier& frontier, Frontier& held, Kind kind, Step step) {
  const Lock lock(mutex_);
  Finished(frontier);
  auto task = std::make_shared<Task>();
  task->step = std::move(step);
  task->kind = kind;
  task->number = ++added_;
  task->awaited = frontier.size() + 1;
  for (const auto& earlier : frontier) earlier->successors.push_back(task);
  held.push_back(task);
  frontier.assign(1, task);
  if (kind == Kind::kNeverBlocks) return;
  ++slow_;
  host_work_ += kind == Kind::kMayBlock;
  changed_.notify_all();
}

void Executor::Release(Frontier& held) {
  if (held.empty()) return;
  Lock lock(mutex_);
  Queue ready;
  for (std::shared_ptr<Task>& task : held) {
    DCHECK(task->awaited > 0);
    if (--task->awaited == 0) ready.push_back(std::move(task));
  }
  held.clear();
  Run(lock, std::move(ready));
}

void Executor::Merge(Frontier& into, const Frontier& from) {
  for (const auto& task : from) {
    if (task->finished || Holds(into, task)) continue;
    const Lock lock(mutex_);
    // A task stands for those that it follows, which keeps a frontier as small as its streams.
    std::erase_if(into, [&](const auto& earlier) {
      return earlier->finished || Holds(earlier->successors, task);
    });
    into.push_back(task);
  }
}

bool Executor::Finished(Frontier& frontier) {
  std::erase_if(frontier, [](const auto& task) { return task->finished.load(); });
  return frontier.empty();
}

bool Executor::WaitAtMost(Frontier& frontier, std::chrono::milliseconds patience) {
  if (Finished(frontier)) return true;
  Lock lock(mutex_);
  return changed_.wait_for(lock, patience, [&] { return Finished(frontier); });
}

bool Executor::WaitIfBrief(Frontier& frontier) {
  if (Finished(frontier)) return true;
  Lock lock(mutex_);
  changed_.wait(lock, [&] { return Finished(frontier) || slow_ != 0; });
  return frontier.empty();
}

bool Executor::IsRunning() {
  const Lock lock(mutex_);
  return running_ != 0;
}

bool Executor::IsInTheWay(const std::shared_ptr<Task>& task, const Frontier& frontier) {
  const Lock lock(mutex_);
  return Precedes(task, frontier);
}

bool Executor::AbandonIfStalled(const Frontier& frontier) {
  Lock lock(mutex_);
  // Another thread's task may write a flag just after this thread has retried its reader.
  const std::uint64_t before = advances_;
  Run(lock, {});  // What a task waits for may just have come.
  if (advances_ != before || running_ != 0 || !blocking_.empty()) return false;
  const auto oldest = OldestObstacle(frontier);
  return oldest != suspended_.end() && Abandon(lock, oldest, Urgency::kStalled);
}

bool Executor::AbandonIfOverdue(const Frontier& frontier, std::chrono::nanoseconds patience) {
  Lock lock(mutex_);
  const auto oldest = OldestObstacle(frontier);
  if (oldest == suspended_.end()) return false;
  const auto now = std::chrono::steady_clock::now();
  auto& since = (*oldest)->in_the_way_since;
  if (!since) since = now;
  return now - *since > patience && Abandon(lock, oldest, Urgency::kOverdue);
}

void Executor::AwaitPoller() {
  constexpr std::chrono::seconds kPatience(10);
  Lock lock(mutex_);
  changed_.wait_for(lock, kPatience, [this] { return !is_polling_; });
}

void Executor::AfterForkInChild() {
  std::construct_at(&changed_);  // The old one would wait for the waiters that it knows.
  idle_workers_ = 0;
  has_poller_ = false;
  is_polling_ = false;
  mutex_.unlock();
}

Executor::Queue::iterator Executor::OldestObstacle(const Frontier& frontier) {
  std::ranges::sort(suspended_, {}, [](const auto& task) { return task->number; });
  return std::ranges::find_if(suspended_,
                              [&](const auto& task) { return Precedes(task, frontier); });
}

bool Executor::Abandon(Lock& lock, const Queue::iterator& suspended, Urgency urgency) {
  const std::shared_ptr<Task> task = std::move(*suspended);
  suspended_.erase(suspended);
  ++running_;
  lock.unlock();
  const bool has_ended = task->step(urgency) == Progress::kDone;
  lock.lock();
  --running_;
  Queue ready;
  if (has_ended) Finish(*task, ready);
  if (!has_ended) ready.push_back(task);
  Run(lock, std::move(ready));
  return has_ended;
}

void Executor::Run(Lock& lock, Queue ready) {
  ++running_;
  for (bool has_progressed = true; std::exchange(has_progressed, false);) {
    ready.insert(ready.end(), suspended_.begin(), suspended_.end());
    suspended_.clear();
    for (; !ready.empty(); ready.pop_front()) {
      const std::shared_ptr<Task> task = ready.front();
      if (task->kind == Kind::kMayBlock) {
        Dispatch(task);
        continue;
      }
      lock.unlock();
      const Progress progress = task->step(Urgency::kNone);
      lock.lock();
      has_progressed |= progress != Progress::kSuspended;
      advances_ += progress != Progress::kSuspended;
      if (progress == Progress::kDone) {
        Finish(*task, ready);
      } else {
        DCHECK(task->kind == Kind::kMaySuspend);
        suspended_work_ += !std::exchange(task->has_suspended, true);
        suspended_.push_back(task);
      }
    }
  }
  --running_;
  if (!suspended_.empty() && !std::exchange(has_poller_, true)) {
    std::thread(&Executor::Poll, this).detach();
  }
}

void Executor::Finish(Task& task, Queue& ready) {
  DCHECK(task.awaited == 0 && !task.finished);
  task.step = nullptr;
  task.finished = true;
  if (task.kind != Kind::kNeverBlocks) --slow_;
  suspended_work_ -= task.has_suspended;
  host_work_ -= task.kind == Kind::kMayBlock;
  for (std::shared_ptr<Task>& successor : std::exchange(task.successors, {})) {
    if (--successor->awaited == 0) ready.push_back(std::move(successor));
  }
  changed_.notify_all();
}

// Every such task gets a worker, since those that are running may never return by themselves.
void Executor::Dispatch(std::shared_ptr<Task> task) {
  blocking_.push_back(std::move(task));
  for (; std::cmp_less(idle_workers_, blocking_.size()); ++idle_workers_) {
    std::thread(&Executor::Serve, this).detach();
  }
  changed_.notify_all();
}

void Executor::Serve() {
  Lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return !blocking_.empty(); });
    const std::shared_ptr<Task> task = std::move(blocking_.front());
    blocking_.pop_front();
    --idle_workers_;
    ++running_;
    lock.unlock();
    [[maybe_unused]] const Progress progress = task->step(Urgency::kNone);
    DCHECK(progress == Progress::kDone);
    lock.lock();
    --running_;
    Queue ready;
    Finish(*task, ready);
    // It counts as idle already, so a stream's host functions all run on one thread.
    ++idle_workers_;
    Run(lock, std::move(ready));
  }
}

void Executor::Poll() {
  Lock lock(mutex_);
  while (!suspended_.empty() || running_ != 0) {
    lock.unlock();
    std::this_thread::sleep_for(kPollInterval);
    lock.lock();
    is_polling_ = true;
    Run(lock, {});
    is_polling_ = false;
    changed_.notify_all();
  }
  has_poller_ = false;
}

}  // namespace racecheck::virtual_gpu
