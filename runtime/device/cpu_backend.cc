#include "runtime/device/cpu_backend.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <mutex>
#include <numeric>
#include <system_error>
#include <thread>

#include "absl/strings/str_cat.h"
#include "kernels/executor.h"
#include "runtime/device/host_memory.h"
#include "runtime/device/memory_limit.h"

namespace racecheck::runtime {
namespace {

// Only grows. What a thread did before Increment is visible after an Await that counted it.
class Counter {
 public:
  explicit Counter(kernels::Watchdog& watchdog) : reached_(watchdog) {}

  void Increment() {
    const std::lock_guard lock(mutex_);
    if (++value_ < lowest_awaited_) return;
    lowest_awaited_ = UINT64_MAX;
    reached_.WakeAll();
  }

  void Await(uint64_t target) {
    std::unique_lock lock(mutex_);
    while (value_ < target) {
      lowest_awaited_ = std::min(lowest_awaited_, target);
      reached_.Sleep(lock);
    }
  }

 private:
  std::mutex mutex_;
  kernels::Watchdog::Condition reached_;
  uint64_t value_ = 0;
  uint64_t lowest_awaited_ = UINT64_MAX;  // Spares sleepers a wake-up per increment.
};

struct CpuEvent : BackendEvent {
  std::shared_ptr<Counter> finished;  // Of the recording stream, which it may outlive.
  uint64_t target = 0;
};

class CpuStream : public BackendStream {
 public:
  CpuStream(int threads, kernels::Watchdog& watchdog)
      : watchdog_(watchdog), executor_(threads, watchdog), worker_([this] { Serve(); }) {}

  ~CpuStream() override {
    Enqueue(nullptr);
    worker_.join();
  }

  void Launch(kernels::Launch launch) override {
    Enqueue([this, launch = std::move(launch)] { Run(launch); });
  }

  // The nodes stand in an order that keeps all their dependences.
  void LaunchGraph(GraphNodes nodes) override {
    Enqueue([this, nodes = std::move(nodes)] {
      for (const GraphNode& node : *nodes) Run(node.launch);
    });
  }

  void Record(BackendEvent& event) override {
    auto& own = static_cast<CpuEvent&>(event);
    own.finished = finished_;
    own.target = enqueued_;
  }

  void Wait(const BackendEvent& event) override {
    const auto& own = static_cast<const CpuEvent&>(event);
    if (own.finished == nullptr) return;
    Enqueue([finished = own.finished, target = own.target] { finished->Await(target); });
  }

  absl::Status Synchronize() override {
    finished_->Await(enqueued_);
    if (hang_ != nullptr) {
      return absl::DeadlineExceededError(
          absl::StrCat("the watchdog ended a hang: ", hang_,
                       " waited for a flag that nothing was going to set"));
    }
    return watchdog_.fired() ? absl::DeadlineExceededError("the watchdog ended a hang")
                             : absl::OkStatus();
  }

 private:
  using Task = std::function<void()>;  // An empty one stops the worker.

  void Run(const kernels::Launch& launch) {
    if (watchdog_.fired() || executor_.Run(launch)) return;
    hang_ = launch.declaration().phases.front().name;
  }

  void Enqueue(Task task) {
    ++enqueued_;
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    has_task_.WakeAll();
  }

  Task Dequeue() {
    std::unique_lock lock(mutex_);
    while (tasks_.empty()) has_task_.Sleep(lock);
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  void Serve() {
    while (const Task task = Dequeue()) {
      task();
      finished_->Increment();
    }
    watchdog_.EndWork();
  }

  kernels::Watchdog& watchdog_;
  kernels::Executor executor_;
  const char* hang_ = nullptr;  // The kernel that hung. The host reads it only when idle.
  uint64_t enqueued_ = 0;       // The host thread's alone.
  const std::shared_ptr<Counter> finished_ = std::make_shared<Counter>(watchdog_);
  std::mutex mutex_;
  kernels::Watchdog::Condition has_task_{watchdog_};
  std::deque<Task> tasks_;
  std::thread worker_;  // Last, so that it starts after the rest exists.
};

class CpuBackend : public Backend {
 public:
  // The host counts as busy except in Synchronize: it may be about to launch a waiter's partner.
  explicit CpuBackend(int threads) : threads_(threads) { watchdog_.BeginWork(); }

  std::string DeviceName(int device) const override { return absl::StrCat("cpu:", device); }

  absl::Status Admit(std::span<const int64_t> bytes_by_device, int64_t host_bytes) const override {
    // All CPU devices draw on the same memory.
    const int64_t needed = std::reduce(bytes_by_device.begin(), bytes_by_device.end(), host_bytes);
    const int64_t limit = MemoryLimit();
    if (needed <= limit) return absl::OkStatus();
    return absl::ResourceExhaustedError(absl::StrCat(
        "the devices need ", needed >> 20, " MiB, and this process may use ", limit >> 20, " MiB"));
  }

  absl::StatusOr<std::byte*> Allocate(std::optional<int> /*device*/, int64_t size_bytes) override {
    if (std::byte* memory = memory_.Allocate(size_bytes)) return memory;
    return absl::ResourceExhaustedError(absl::StrCat("cannot allocate ", size_bytes, " bytes"));
  }

  void Free(std::optional<int> /*device*/, std::byte* memory) override { memory_.Free(memory); }

  absl::StatusOr<std::unique_ptr<BackendStream>> NewStream(int /*device*/) override {
    watchdog_.BeginWork();  // For the stream's thread.
    try {
      return std::make_unique<CpuStream>(threads_, watchdog_);
    } catch (const std::system_error& error) {
      watchdog_.EndWork();
      return absl::ResourceExhaustedError(absl::StrCat("cannot start a stream: ", error.what()));
    }
  }

  std::unique_ptr<BackendEvent> NewEvent(int /*device*/) override {
    return std::make_unique<CpuEvent>();
  }

 private:
  int threads_;
  kernels::Watchdog watchdog_;
  HostMemory memory_;
};

}  // namespace

std::unique_ptr<Backend> NewCpuBackend(int threads) {
  return std::make_unique<CpuBackend>(threads);
}

}  // namespace racecheck::runtime
