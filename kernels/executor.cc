#include "kernels/executor.h"

#include <atomic>
#include <chrono>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace racecheck::kernels {
namespace {

bool Exchange(int32_t& flag, int32_t from, int32_t to) {
  return std::atomic_ref(flag).compare_exchange_strong(from, to, std::memory_order_acq_rel);
}

// A workgroup that has started, and how far it has got.
class Resident {
 public:
  Resident(const Launch& launch, int index)
      : launch_(&launch), index_(index), steps_(launch.DeclareWorkgroup(index)) {}

  // Runs until it must wait. True once it has finished.
  bool Advance(Watchdog& watchdog) {
    for (; step_ < std::ssize(steps_); ++step_) {
      const Step& step = steps_[step_];
      if (!computed_) {
        if (step.wait && !Take(*step.wait)) return false;
        launch_->RunStep(index_, step_, local_);
        computed_ = true;
        if (step.post) {
          std::atomic_ref(*step.post->Row<int32_t>(0)).store(1, std::memory_order_release);
          watchdog.Post();
        }
      }
      if (step.then && !Meet(*step.then, watchdog)) return false;
      computed_ = false;
      exchanges_ = 0;
    }
    return true;
  }

 private:
  static bool Take(const FlagWait& wait) {
    return Exchange(*wait.flag.Row<int32_t>(0), 1, wait.clear ? 0 : 1);
  }

  // Sets our flag in every party's mailbox, then clears every party's in ours. A flag is set only
  // when clear, so no rank gets two barriers ahead and the flags need no epoch.
  bool Meet(const Barrier& barrier, Watchdog& watchdog) {
    const int before = exchanges_;
    for (; exchanges_ < 2 * barrier.parties; ++exchanges_) {
      const int peer = exchanges_ % barrier.parties;
      const bool done =
          exchanges_ < barrier.parties
              ? Exchange(barrier.mailboxes[peer].Row<int32_t>(index_)[barrier.rank], 0, 1)
              : Exchange(barrier.mailboxes[barrier.rank].Row<int32_t>(index_)[peer], 1, 0);
      if (!done) break;
    }
    if (exchanges_ != before) watchdog.Post();
    return exchanges_ == 2 * barrier.parties;
  }

  const Launch* launch_;
  int index_;
  std::vector<Step> steps_;
  LocalMemory local_;
  int step_ = 0;
  bool computed_ = false;
  int exchanges_ = 0;
};

// False if `done` is still false after about as long as it would take to sleep and be woken.
template <typename Condition>
bool SpinUntil(Condition done) {
  // It does not yield, which on a busy machine would give up a whole time slice.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(50);
  while (!done()) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
  }
  return true;
}

struct Job {
  const Launch& launch;
  const int workgroups;
  std::atomic<int> next = 0;
  std::atomic<bool> hung = false;
};

// One thread's share of a job.
void Work(Job& job, Watchdog& watchdog) {
  std::vector<Resident> waiting;
  for (int index = 0;
       (index = job.next.fetch_add(1, std::memory_order_relaxed)) < job.workgroups;) {
    Resident resident(job.launch, index);
    if (!resident.Advance(watchdog)) waiting.push_back(std::move(resident));
  }
  while (!waiting.empty()) {
    const uint32_t posts = watchdog.posts();
    for (auto resident = waiting.begin(); resident != waiting.end();) {
      resident = resident->Advance(watchdog) ? waiting.erase(resident) : resident + 1;
    }
    if (waiting.empty()) break;
    // A launch's own workgroups are running now, whereas another rank may be far behind.
    const bool among_ranks = job.launch.declaration().collective.has_value();
    if (!among_ranks && SpinUntil([&] { return watchdog.posts() != posts; })) continue;
    if (!watchdog.Wait(posts)) {
      job.hung.store(true, std::memory_order_relaxed);
      break;
    }
  }
}

// Lets threads wait for a change in sequentially consistent atomics. Launches follow each other
// within microseconds, which is less than it takes to wake a thread, so a waiter spins first and a
// change costs no lock unless one has gone to sleep.
class Doorbell {
 public:
  explicit Doorbell(Watchdog& watchdog) : rung_(watchdog) {}

  template <typename Condition>
  void Await(Condition done) {
    if (SpinUntil(done)) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    while (!done()) rung_.Sleep(lock);
    --sleepers_;
  }

  // Call it after the change.
  void Ring() {
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    rung_.WakeAll();
  }

 private:
  std::mutex mutex_;
  std::atomic<int> sleepers_ = 0;
  Watchdog::Condition rung_;
};

}  // namespace

// The threads beside the caller's. A helper that comes late to a job is not waited for.
class Executor::Pool {
 public:
  Pool(int helpers, Watchdog& watchdog) : watchdog_(watchdog) {
    try {
      while (std::ssize(helpers_) < helpers) {
        watchdog_.BeginWork();
        helpers_.emplace_back([this] {
          Help();
          watchdog_.EndWork();
        });
      }
    } catch (const std::system_error&) {
      watchdog_.EndWork();  // Fewer threads will do.
    }
  }

  ~Pool() {
    stopping_ = true;
    offered_.Ring();
    for (std::thread& helper : helpers_) helper.join();
  }

  void Share(Job& job) {
    job_ = &job;
    ++offers_;
    offered_.Ring();
    Work(job, watchdog_);
    job_ = nullptr;
    left_.Await([this] { return working_ == 0; });
  }

 private:
  void Help() {
    for (uint64_t seen = 0;;) {
      offered_.Await([&] { return offers_ != seen || stopping_; });
      if (stopping_) return;
      seen = offers_;
      // Counted first, so that a job that it finds cannot end without it.
      ++working_;
      if (Job* const job = job_) Work(*job, watchdog_);
      if (--working_ == 0) left_.Ring();
    }
  }

  Watchdog& watchdog_;
  std::atomic<Job*> job_ = nullptr;
  std::atomic<uint64_t> offers_ = 0;
  std::atomic<int> working_ = 0;
  std::atomic<bool> stopping_ = false;
  Doorbell offered_{watchdog_};
  Doorbell left_{watchdog_};
  std::vector<std::thread> helpers_;
};

Executor::Executor(int threads, Watchdog& watchdog) : threads_(threads), watchdog_(watchdog) {}

Executor::~Executor() = default;

bool Executor::Run(const Launch& launch) {
  const std::optional<int> workgroups = launch.workgroups();
  if (!workgroups) {
    launch.RunOnCpu();
    return true;
  }
  Job job{launch, *workgroups};
  if (threads_ > 1 && *workgroups > 1) {
    if (pool_ == nullptr) pool_ = std::make_unique<Pool>(threads_ - 1, watchdog_);
    pool_->Share(job);
  } else {
    Work(job, watchdog_);
  }
  return !job.hung;
}

bool RunAlone(const Launch& launch, int threads) {
  Watchdog watchdog;
  watchdog.BeginWork();
  return Executor(threads, watchdog).Run(launch);
}

}  // namespace racecheck::kernels
