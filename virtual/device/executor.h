// Carries out a virtual device's work in order. Work can be suspended, and is then resumed.
//
// A task runs on the thread that makes it ready, so most run before the call that added them
// returns, and runs repeat. One that may block, such as a host function, gets a thread of its own.
// One that cannot go on yet suspends itself, and is tried again whenever another finishes, and by a
// poller, since the host or another process may be what it waits for:
//
//   stream a:  wait for flag, copy     the wait suspends, the copy follows it, and the call returns
//   stream b:  write flag              the write runs, and on its thread the wait and the copy
//
// While nothing is unfinished, frontiers are empty. It is thread-safe.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace racecheck::virtual_gpu {

// It must never be destroyed, since its threads are detached.
class Executor {
 public:
  struct Task;
  // Unfinished work, such as all that a stream holds. Its user serialises access to it.
  using Frontier = std::vector<std::shared_ptr<Task>>;

  enum class Progress : std::uint8_t {
    kDone,
    kAdvanced,  // It is suspended, but may have done what another waits for.
    kSuspended,
  };
  // Why a step is called. A stalled one must end. An overdue one may.
  enum class Urgency : std::uint8_t { kNone, kOverdue, kStalled };
  using Step = std::function<Progress(Urgency)>;
  enum class Kind : std::uint8_t { kNeverBlocks, kMaySuspend, kMayBlock };

  // Adds `step` after `frontier`, which then stands for it. It is called until it is done, which
  // only one that may suspend need not be at once. The task joins `held`, and does not start until
  // that is released.
  void Add(Frontier& frontier, Frontier& held, Kind kind, Step step);
  // Empties `held`, and runs what is ready then.
  void Release(Frontier& held);

  void Merge(Frontier& into, const Frontier& from);
  static bool Finished(Frontier& frontier);
  // False if it is still unfinished after that long.
  bool WaitAtMost(Frontier& frontier, std::chrono::milliseconds patience);
  // Waits for `frontier`, unless a task that may block or suspend is unfinished. The caller must
  // hold no task. False if it is still unfinished.
  bool WaitIfBrief(Frontier& frontier);

  // For a process that is ending. What the poller has resumed would otherwise be cut short, though
  // it would have ended within the call that let it go on if that had got to it first.
  void AwaitPoller();

  // Whether a task that may block is unfinished.
  bool HasHostWork() const { return host_work_ != 0; }

  // Whether a task that has had to suspend is unfinished.
  bool HasSuspendedWork() const { return suspended_work_ != 0; }
  // Whether some thread is running tasks.
  bool IsRunning();
  // Whether `frontier` cannot finish before this task has.
  bool IsInTheWay(const std::shared_ptr<Task>& task, const Frontier& frontier);

  // These two ask the oldest suspended task that `frontier` follows to give up, and return
  // whether it has. One does so if all unfinished tasks are suspended or follow one that is.
  bool AbandonIfStalled(const Frontier& frontier);
  // The other does so if it first found that task in the way more than `patience` ago.
  bool AbandonIfOverdue(const Frontier& frontier, std::chrono::nanoseconds patience);

  // One of the other two follows the first. The child has none of the executor's threads.
  void BeforeFork() { mutex_.lock(); }
  void AfterForkInParent() { mutex_.unlock(); }
  void AfterForkInChild();

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Queue = std::deque<std::shared_ptr<Task>>;

  // These need the lock. Run drops it while a task runs.
  void Run(Lock& lock, Queue ready);
  void Finish(Task& task, Queue& ready);
  void Dispatch(std::shared_ptr<Task> task);
  Queue::iterator OldestObstacle(const Frontier& frontier);
  bool Abandon(Lock& lock, const Queue::iterator& suspended, Urgency urgency);

  void Serve();
  void Poll();

  std::mutex mutex_;
  std::condition_variable changed_;
  Queue blocking_;  // Ready, and waiting for a worker.
  Queue suspended_;
  std::uint64_t added_ = 0;
  int running_ = 0;             // Threads that are running tasks.
  std::uint64_t advances_ = 0;  // Steps that have made progress.
  int slow_ = 0;                // Unfinished tasks that may block or suspend.
  std::atomic<int> host_work_ = 0;
  std::atomic<int> suspended_work_ = 0;
  int idle_workers_ = 0;
  bool has_poller_ = false;
  bool is_polling_ = false;  // It is running tasks.
};

}  // namespace racecheck::virtual_gpu
