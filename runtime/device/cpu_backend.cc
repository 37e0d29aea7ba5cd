#include "runtime/device/cpu_backend.h"

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <new>
#include <numeric>
#include <system_error>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"

namespace racecheck::runtime {
namespace {

constexpr std::align_val_t kCacheLine{64};

// Only grows. What a thread did before Increment is visible after an Await that counted it.
class Counter {
 public:
  void Increment() {
    const std::lock_guard lock(mutex_);
    if (++value_ < lowest_awaited_) return;
    lowest_awaited_ = UINT64_MAX;
    reached_.notify_all();
  }

  void Await(uint64_t target) {
    std::unique_lock lock(mutex_);
    while (value_ < target) {
      lowest_awaited_ = std::min(lowest_awaited_, target);
      reached_.wait(lock);
    }
  }

 private:
  std::mutex mutex_;
  std::condition_variable reached_;
  uint64_t value_ = 0;
  uint64_t lowest_awaited_ = UINT64_MAX;  // Spares sleepers a wake-up per increment.
};

// One counter serves all of a barrier's rounds: no party can arrive twice in a round, since it
// cannot leave until the round is full.
class Barriers {
 public:
  void ArriveAndWait(const kernels::Barrier& barrier) {
    Counter& arrivals = Find(barrier.key);
    arrivals.Increment();
    arrivals.Await((barrier.round + 1) * barrier.parties);
  }

 private:
  Counter& Find(const std::string& key) {
    const std::lock_guard lock(mutex_);
    return arrivals_[key];
  }

  std::mutex mutex_;
  std::map<std::string, Counter> arrivals_;
};

struct CpuEvent : BackendEvent {
  std::shared_ptr<Counter> finished;  // Of the recording stream, which it may outlive.
  uint64_t target = 0;
};

class CpuStream : public BackendStream {
 public:
  explicit CpuStream(Barriers& barriers) : barriers_(barriers), worker_([this] { Serve(); }) {}

  ~CpuStream() override {
    Enqueue(nullptr);
    worker_.join();
  }

  void Launch(kernels::Launch launch) override {
    Enqueue([this, launch = std::move(launch)] {
      int index = 0;
      for (const kernels::Phase& phase : launch.declaration().phases) {
        launch.RunOnCpu(index++);
        if (phase.then) barriers_.ArriveAndWait(*phase.then);
      }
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
    return absl::OkStatus();
  }

 private:
  using Task = std::function<void()>;  // An empty one stops the worker.

  void Enqueue(Task task) {
    ++enqueued_;
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    has_task_.notify_one();
  }

  Task Dequeue() {
    std::unique_lock lock(mutex_);
    has_task_.wait(lock, [this] { return !tasks_.empty(); });
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  void Serve() {
    while (const Task task = Dequeue()) {
      task();
      finished_->Increment();
    }
  }

  Barriers& barriers_;
  uint64_t enqueued_ = 0;  // The host thread's alone.
  const std::shared_ptr<Counter> finished_ = std::make_shared<Counter>();
  std::mutex mutex_;
  std::condition_variable has_task_;
  std::deque<Task> tasks_;
  std::thread worker_;  // Last, so that it starts after the rest exists.
};

class CpuBackend : public Backend {
 public:
  std::string DeviceName(int device) const override { return absl::StrCat("cpu:", device); }

  absl::Status Admit(std::span<const int64_t> bytes_by_device) const override {
    // All CPU devices draw on the same memory.
    const int64_t needed = std::reduce(bytes_by_device.begin(), bytes_by_device.end());
    const int64_t present = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    if (needed <= present) return absl::OkStatus();
    return absl::ResourceExhaustedError(absl::StrCat(
        "the devices need ", needed >> 20, " MiB, and this machine has ", present >> 20, " MiB"));
  }

  absl::StatusOr<std::byte*> Allocate(std::optional<int> /*device*/, int64_t size_bytes) override {
    void* memory = operator new(size_bytes, kCacheLine, std::nothrow);
    if (memory != nullptr) return static_cast<std::byte*>(memory);
    return absl::ResourceExhaustedError(absl::StrCat("cannot allocate ", size_bytes, " bytes"));
  }

  void Free(std::optional<int> /*device*/, std::byte* memory) override {
    operator delete(memory, kCacheLine);
  }

  absl::StatusOr<std::unique_ptr<BackendStream>> NewStream(int /*device*/) override {
    try {
      return std::make_unique<CpuStream>(barriers_);
    } catch (const std::system_error& error) {
      return absl::ResourceExhaustedError(absl::StrCat("cannot start a stream: ", error.what()));
    }
  }

  std::unique_ptr<BackendEvent> NewEvent(int /*device*/) override {
    return std::make_unique<CpuEvent>();
  }

 private:
  Barriers barriers_;
};

}  // namespace

std::unique_ptr<Backend> NewCpuBackend() { return std::make_unique<CpuBackend>(); }

}  // namespace racecheck::runtime
