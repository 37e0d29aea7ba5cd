// The steps around a few ops of interest, with their edges, from a second reading of the job. The
// check itself keeps no edges, so this is what explains its results.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "checker/schedule/observer.h"

namespace racecheck::checker {

struct Moment {
  Time time = kNoTime;
  // The op that this step is or finishes. Nothing for other meeting points.
  std::optional<OpInfo> op;
  std::string channel;
  absl::InlinedVector<std::pair<Time, Via>, 2> predecessors;
};

// `from` precedes `to`. Both have an op.
struct Hop {
  const Moment* from = nullptr;
  const Moment* to = nullptr;
  Via via = Via::kQueue;
};

class Timeline : public Observer {
 public:
  // Keeps the two ops of each pair, and as room allows what lies between and shortly before them.
  explicit Timeline(std::span<const std::pair<Time, Time>> pairs);

  void OnStep(const Step& step, Order& order) override;
  bool satisfied() const override { return now_ >= last_; }

  const Moment* At(Time time) const;
  // Only for the ops of the pairs.
  const Task* TaskAt(Time time) const;

  // The chain with the fewest waits, with each run along a queue as one hop. Empty if what was kept
  // has none.
  std::vector<Hop> ChainBetween(Time from, Time to);
  // The latest op that both follow, or are.
  std::optional<Time> LastCommon(Time a, Time b);
  // Whether that may have failed only because not enough was kept.
  bool lost_track() const { return lost_track_; }

 private:
  bool Spend();
  std::optional<Time> LastCommonByClocks(const Point& a, const Point& b);

  std::map<Time, std::optional<Task>> tasks_;
  std::map<Time, Point> points_;  // Of those that ran while every op was on a slot.
  bool has_loose_ops_ = false;
  std::vector<std::pair<Time, Time>> windows_;  // Latest first.
  std::vector<Moment> moments_;
  Time now_ = kNoTime;
  Time last_ = kNoTime;
  size_t search_steps_ = 0;
  bool lost_track_ = false;
};

}  // namespace racecheck::checker
