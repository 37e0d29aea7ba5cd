// Sets of ops that keep only what one question needs.
//
// Take a1 then a2 on one queue, and b1 on another, added in that order. LatestOps keeps a2 and b1,
// since whatever follows a2 follows a1. EarliestOps keeps a1 and b1, for the same reason.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "checker/order/order.h"

namespace racecheck::checker {

// Answers "do all of them precede the current op?". A member that precedes another is redundant,
// so the usual size is one, and at most about two per slot plus the unordered loose ops.
class LatestOps {
 public:
  bool empty() const { return newest_.time == kNoTime; }
  size_t size() const { return (empty() ? 0 : 1) + (older_ ? older_->ops.size() : 0); }
  Stamp newest() const { return newest_; }
  template <class Visit>
  void ForEach(const Visit& visit) const {
    if (!empty()) visit(newest_);
    if (older_) std::ranges::for_each(older_->ops, visit);
  }

  void AddCurrent(Order& order) {
    if (older_ || (!empty() && !order.PlainlyCovers(newest_))) KeepOlder(order);
    newest_ = order.stamp();
  }

  // A member that neither precedes the current op nor is it.
  std::optional<Stamp> FindUnordered(Order& order) {
    if (!empty() && !order.Covers(newest_)) return newest_;
    return older_ ? FindUnorderedOlder(order) : std::nullopt;
  }

  // The same, among those for which `counts` holds.
  template <class Test>
  std::optional<Stamp> FindUnordered(Order& order, const Test& counts) {
    const std::optional<Stamp> any = FindUnordered(order);
    if (!any || counts(*any)) return any;
    if (!older_) return std::nullopt;
    for (const Stamp op : older_->ops) {
      if (counts(op) && !order.Covers(op)) return op;
    }
    return std::nullopt;
  }

  // Makes `bound` stand for all the members. Only after FindUnordered found none.
  void AddTo(UpperBound& bound, const Order& order) const;

  // Drops the members within `watermark`.
  void Retire(const Order& order, const Watermark& watermark);

  // Fetches what AddCurrent will look at.
  void Prefetch(const Order& order) const {
    order.Prefetch(newest_);
    if (older_) __builtin_prefetch(older_.get());
  }

 private:
  struct Older {
    absl::InlinedVector<Stamp, 2> ops;
    size_t compact_at = 4;
    std::unique_ptr<UpperBound> bound;  // Stands for all of `ops`.
  };

  void KeepOlder(Order& order);
  std::optional<Stamp> FindUnorderedOlder(Order& order);

  Stamp newest_;
  std::unique_ptr<Older> older_;
};

// Answers "does any of them precede the current op?". A member that follows another is redundant.
class EarliestOps {
 public:
  bool empty() const { return ops_.empty(); }

  void AddCurrent(const Order& order);
  std::optional<Stamp> FindPreceding(Order& order) const;
  // A member that precedes every op still to come.
  std::optional<Stamp> FindWithin(const Watermark& watermark, const Order& order) const;
  // Makes `op`, which has run, the only member.
  void Reset(Stamp op) { ops_.assign(1, op); }

 private:
  absl::InlinedVector<Stamp, 1> ops_;
  size_t compact_at_ = 16;
};

}  // namespace racecheck::checker
