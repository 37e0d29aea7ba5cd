#include "trace/read/read_ahead.h"

#include <array>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "common/dcheck.h"
#include "common/status.h"
#include "trace/read/batch.h"

namespace racecheck::trace {
namespace {

// Small, since a job may have thousands of files.
constexpr size_t kDirectWords = 512 + packed::kMaxWords;

}  // namespace

class ReadAhead::Relay final : public Declarations {
 public:
  explicit Relay(Declarations& first) : to(&first) {}

  void OnQueue(QueueIndex index, const v1::Queue& queue) override { to->OnQueue(index, queue); }
  void OnSite(SiteIndex index, const v1::Site& site) override { to->OnSite(index, site); }
  void OnBuffer(BufferIndex index, const Buffer& buffer) override { to->OnBuffer(index, buffer); }
  void OnBufferAmended(BufferIndex index, const Buffer& buffer) override {
    to->OnBufferAmended(index, buffer);
  }
  void OnGraph(GraphIndex index, const Graph& graph) override { to->OnGraph(index, graph); }
  void OnLayerPlan(const v1::LayerPlan& plan) override { to->OnLayerPlan(plan); }
  void OnDevice(const v1::Device& device) override { to->OnDevice(device); }
  void OnGap(std::string_view reason) override { to->OnGap(reason); }
  void OnNote(std::string_view text) override { to->OnNote(text); }
  void OnHazard(const Hazard& hazard) override { to->OnHazard(hazard); }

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

  // Makes the declarations that are due, moves `cursor` to the next batch if it must, and returns
  // the count of ops at which it has to stop. At the end that is its own.
  uint64_t NextStop(packed::Cursor& cursor) {
    while (true) {
      const uint64_t taken = cursor.given() - ops_before_batch_;
      DCHECK(batch_ == nullptr || taken <= batch_->size());
      DCHECK(undeclared_.empty() || taken <= undeclared_.front().before_op);
      for (; !undeclared_.empty() && undeclared_.front().before_op == taken;
           undeclared_ = undeclared_.subspan(1)) {
        undeclared_.front().make(declarations_);
      }
      if (batch_ != nullptr && taken < batch_->size()) {
        return ops_before_batch_ +
               (undeclared_.empty() ? batch_->size() : undeclared_.front().before_op);
      }
      DCHECK(undeclared_.empty());
      batch_ = TakeBatch();
      if (batch_ == nullptr) return cursor.given();
      ops_before_batch_ = cursor.given();
      cursor.Start(batch_->words());
      undeclared_ = batch_->declarations();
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

  // Gives the last batch back. Null at the end.
  const Batch* TakeBatch() {
    std::unique_lock lock(mutex_);
    if (batch_ != nullptr) ++emptied_;
    DCHECK(emptied_ <= filled_);
    if (waiting() <= kBatches / 2) room_.notify_one();
    if (waiting() == 0) work_.wait(lock, [&] { return ended_ || waiting() > kBatches / 2; });
    if (waiting() == 0) {
      if (failure_) std::rethrow_exception(failure_);
      return nullptr;
    }
    return &ring_[emptied_ % kBatches].batch;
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
    relay_.to = &batch;
    const bool has_more = batch.Fill(reader_);

    std::unique_lock lock(mutex_);
    DCHECK(waiting() < kBatches);  // Or it has just overwritten the batch being read.
    ++filled_;
    if (!has_more) return false;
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
  const Batch* batch_ = nullptr;
  uint64_t ops_before_batch_ = 0;
  std::span<const Batch::Declaration> undeclared_;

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
    : words_(kDirectWords),
      direct_ops_(direct_ops),
      relay_(std::make_unique<Relay>(declarations)) {}

ReadAhead::~ReadAhead() = default;

absl::StatusOr<std::unique_ptr<ReadAhead>> ReadAhead::Open(const Input& input,
                                                           Declarations& declarations,
                                                           uint64_t direct_ops) {
  std::unique_ptr<ReadAhead> ahead(new ReadAhead(declarations, direct_ops));
  ASSIGN_OR_RETURN(ahead->reader_, Reader::Open(input, *ahead->relay_));
  return ahead;
}

const Op* ReadAhead::NextAfterStop() {
  DCHECK(peeked_.given() <= stop_);  // Nothing past the run, or past a declaration, was shown.
  if (!pipeline_) {
    if (stop_ < direct_ops_) return NextDirectly();
    try {
      pipeline_ = std::make_unique<Pipeline>(*reader_, *relay_);
    } catch (const std::system_error&) {  // No thread is to be had.
      direct_ops_ = kNever;
      return NextDirectly();
    }
  }
  stop_ = pipeline_->NextStop(next_);
  return next_.given() != stop_ ? &next_.Next() : nullptr;
}

const Op* ReadAhead::NextDirectly() {
  std::span<uint64_t> room = words_;
  size_t ops = reader_->NextPlain(room);
  if (ops == 0) {
    const Op* op = reader_->Next();
    if (op == nullptr) return nullptr;
    packed::PackWhole(op, words_.data());
    ops = 1;
  }
  next_.Start(words_.data());
  stop_ += ops;
  return &next_.Next();
}

}  // namespace racecheck::trace
