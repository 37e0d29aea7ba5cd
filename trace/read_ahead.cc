#include "trace/read_ahead.h"

#include <array>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "trace/batch.h"

namespace racecheck::trace {

class ReadAhead::Relay final : public Declarations {
 public:
  explicit Relay(Declarations& first) : to(&first) {}

  void OnQueue(Index index, const v1::Queue& queue) override { to->OnQueue(index, queue); }
  void OnSite(Index index, const v1::Site& site) override { to->OnSite(index, site); }
  void OnBuffer(Index index, const Buffer& buffer) override { to->OnBuffer(index, buffer); }
  void OnGraph(Index index, const Graph& graph) override { to->OnGraph(index, graph); }
  void OnLayerPlan(const v1::LayerPlan& plan) override { to->OnLayerPlan(plan); }
  void OnDevice(const v1::Device& device) override { to->OnDevice(device); }
  void OnGap(std::string_view reason) override { to->OnGap(reason); }

  Declarations* to;
};

// A ring of batches. Each side sleeps until half the ring is its own, since waking is slow.
class ReadAhead::Pipeline {
 public:
  Pipeline(Reader& reader, Relay& relay)
      : reader_(reader), relay_(relay), declarations_(*relay.to), thread_([this] { Produce(); }) {}

  ~Pipeline() {
    Update([&] { abandoned_ = true; }, room_);
    thread_.join();
  }

  // Makes the declarations that are due, and returns the ops up to the next. Empty at the end.
  std::span<const Op> NextRun() {
    while (true) {
      for (; !undeclared_.empty() && undeclared_.front().before_op == given_;
           undeclared_ = undeclared_.subspan(1)) {
        undeclared_.front().make(declarations_);
      }
      const size_t stop = undeclared_.empty() ? ops_.size() : undeclared_.front().before_op;
      if (given_ < stop) {
        const size_t first = std::exchange(given_, stop);
        return ops_.subspan(first, stop - first);
      }
      if (!TakeBatch()) return {};
    }
  }

 private:
  static constexpr uint64_t kBatches = 8;
  static constexpr size_t kCacheLine = 64;

  struct alignas(kCacheLine) Slot {
    Batch batch;
  };

  template <class Change>
  void Update(Change change, std::condition_variable& waiter) {
    const std::lock_guard lock(mutex_);
    change();
    waiter.notify_one();
  }

  uint64_t waiting() const { return filled_ - emptied_; }

  bool TakeBatch() {
    std::unique_lock lock(mutex_);
    if (std::exchange(holds_batch_, false)) ++emptied_;
    if (waiting() <= kBatches / 2) room_.notify_one();
    if (waiting() == 0) work_.wait(lock, [&] { return ended_ || waiting() > kBatches / 2; });
    if (waiting() == 0) {
      if (failure_) std::rethrow_exception(failure_);
      return false;
    }
    const Batch& batch = ring_[emptied_ % kBatches].batch;
    holds_batch_ = true;
    ops_ = batch.ops();
    undeclared_ = batch.declarations();
    given_ = 0;
    return true;
  }

  void Produce() {
    try {
      while (FillBatch()) {
      }
    } catch (...) {
      failure_ = std::current_exception();
    }
    Update([&] { ended_ = true; }, work_);
  }

  // False once there is no more to do.
  bool FillBatch() {
    Batch& batch = ring_[filled_ % kBatches].batch;
    batch.Clear();
    relay_.to = &batch;
    const Op* op = nullptr;
    while (!batch.full() && (op = reader_.Next()) != nullptr) {
      batch.Add(*op);
      if (op->release != nullptr && !op->release->graphs.empty()) {
        batch.Own(reader_.KeepReleasedGraphs());
      }
    }

    std::unique_lock lock(mutex_);
    ++filled_;
    if (op == nullptr) return false;
    if (waiting() > kBatches / 2) work_.notify_one();
    if (waiting() == kBatches) {
      room_.wait(lock, [&] { return abandoned_ || waiting() <= kBatches / 2; });
    }
    return !abandoned_;
  }

  Reader& reader_;
  Relay& relay_;
  Declarations& declarations_;
  std::array<Slot, kBatches> ring_;

  // The consumer's own.
  std::span<const Op> ops_;
  std::span<const Batch::Declaration> undeclared_;
  size_t given_ = 0;
  bool holds_batch_ = false;

  std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable room_;
  uint64_t filled_ = 0;
  uint64_t emptied_ = 0;
  bool ended_ = false;
  bool abandoned_ = false;
  std::exception_ptr failure_;

  std::thread thread_;
};

ReadAhead::ReadAhead(Declarations& declarations, uint64_t direct_ops)
    : direct_ops_(direct_ops), relay_(std::make_unique<Relay>(declarations)) {}

ReadAhead::~ReadAhead() = default;

absl::StatusOr<std::unique_ptr<ReadAhead>> ReadAhead::Open(const Input& input,
                                                           Declarations& declarations,
                                                           uint64_t direct_ops) {
  std::unique_ptr<ReadAhead> ahead(new ReadAhead(declarations, direct_ops));
  absl::StatusOr<std::unique_ptr<Reader>> reader = Reader::Open(input, *ahead->relay_);
  if (!reader.ok()) return reader.status();
  ahead->reader_ = *std::move(reader);
  return ahead;
}

const Op* ReadAhead::NextAfterStop() {
  if (!pipeline_) {
    try {
      pipeline_ = std::make_unique<Pipeline>(*reader_, *relay_);
    } catch (const std::system_error&) {  // No thread is to be had.
      direct_ops_ = kNever;
      return reader_->Next();
    }
  }
  const std::span<const Op> run = pipeline_->NextRun();
  if (run.empty()) return nullptr;
  next_ = run.data();
  stop_ = next_ + run.size();
  return next_++;
}

}  // namespace racecheck::trace
