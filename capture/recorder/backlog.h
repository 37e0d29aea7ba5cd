// Ops that have been submitted, but whose digests are known only once they have run. Each is
// recorded when it and all before it are complete, so the trace is the one that recording at once
// would give, plus the digests. Memory is the ops in flight.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <forward_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "capture/recorder/op.h"
#include "capture/recorder/recorder.h"

namespace racecheck::capture {

// An op with its own copy of all that it points into.
class KeptOp {
 public:
  explicit KeptOp(const Op& op);
  KeptOp(const KeptOp&) = delete;
  KeptOp& operator=(const KeptOp&) = delete;

  const Op& op() const { return op_; }
  // Its own, or with an id those of its patch for that op of its graph, if it has one.
  std::span<Access> accesses(OpId in_graph = {});

  // Any thread may call Release, after its last change to the accesses.
  void Hold() { holds_.fetch_add(1, std::memory_order_relaxed); }
  void Release() { holds_.fetch_sub(1, std::memory_order_release); }
  bool held() const { return holds_.load(std::memory_order_acquire) > 0; }

 private:
  std::string_view Keep(std::string_view text);
  std::span<Access> Keep(std::span<const Access> accesses);
  template <typename T>
  std::span<T> Copy(std::span<const T> values);
  void KeepAction();

  Op op_;
  std::span<Access> accesses_;
  std::unordered_map<OpId, std::span<Access>> patches_;
  std::forward_list<std::string> texts_;
  std::vector<std::shared_ptr<void>> lists_;
  std::atomic<uint32_t> holds_ = 0;
};

// For one thread.
class Backlog {
 public:
  explicit Backlog(Recorder& recorder) : recorder_(recorder) {}

  // Hold the op before the next call, if it is not complete.
  std::shared_ptr<KeptOp> Add(const Op& op) {
    return ops_.emplace_back(std::make_shared<KeptOp>(op));
  }
  void RecordComplete();
  // Held ops too, with what digests they have. Nothing may be running them.
  void RecordAll();

 private:
  Recorder& recorder_;
  std::deque<std::shared_ptr<KeptOp>> ops_;
};

}  // namespace racecheck::capture
