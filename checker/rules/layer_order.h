// layer-order. A step is forgotten, but for its number, once every planned layer has run in it
// behind the one before: no later op can undo that.
#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_set.h"
#include "checker/order/order.h"
#include "checker/order/stamp_sets.h"
#include "checker/rules/finding.h"
#include "checker/rules/layer_plans.h"

namespace racecheck::checker {

// Two consecutive layers of a step with no order between them.
struct BrokenLink {
  OpInfo last_of_earlier;
  OpInfo first_of_later;
};

class LayerOrderRule {
 public:
  // Adds to the planned layers.
  void Plan(std::vector<LayerRange> planned);
  // Whether layers were planned after ops of theirs had been passed over.
  bool planned_too_late() const { return planned_too_late_; }

  // The task has a step.
  void Observe(const Task& task, LayerUse use, Order& order);
  void ObserveStuck(uint64_t step) { stuck_steps_.insert(step); }

  // Only for a complete trace.
  std::vector<BrokenLink> Check(const Catalog& catalog, Doubt doubt, Findings& findings) const;

 private:
  struct Layer {
    EarliestOps ops;
    bool follows_previous = false;
    OpInfo first;
    OpInfo last;
  };
  struct StepState {
    absl::btree_map<uint32_t, Layer> layers;
    uint64_t links = 0;
  };

  static void Extend(Layer& layer, const Task& task, LayerUse use, const Order& order);
  bool IsPlanned(uint32_t layer) const;
  bool IsFinished(uint64_t step) const;
  void Finish(uint64_t step);
  std::vector<LayerRange> Skipped(const StepState& step) const;

  std::vector<LayerRange> planned_;
  uint64_t planned_count_ = 0;
  bool has_observed_ = false;
  bool planned_too_late_ = false;
  std::map<uint64_t, StepState> steps_;
  absl::btree_map<uint64_t, uint64_t> finished_;  // From the first step of a run to its last.
  absl::flat_hash_set<uint64_t> stuck_steps_;
  // The latest op's layer, if more of its ops can add no link, and its step and number.
  Layer* settled_ = nullptr;
  std::pair<uint64_t, uint32_t> settled_at_;
};

}  // namespace racecheck::checker
