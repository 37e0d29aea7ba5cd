#include "checker/rules/layer_order.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "checker/report/words.h"

namespace racecheck::checker {

void LayerOrderRule::Plan(std::vector<LayerRange> planned) {
  if (planned == planned_) return;
  planned_too_late_ |= has_observed_;
  planned_ = std::move(planned);
  settled_ = nullptr;
  planned_count_ = 0;
  for (const LayerRange layers : planned_) planned_count_ += layers.end - layers.begin;
}

bool LayerOrderRule::IsPlanned(uint32_t layer) const {
  const auto range = std::ranges::upper_bound(planned_, layer, {}, &LayerRange::end);
  return range != planned_.end() && range->Has(layer);
}

bool LayerOrderRule::IsFinished(uint64_t step) const {
  const auto after = finished_.upper_bound(step);
  return after != finished_.begin() && std::prev(after)->second >= step;
}

void LayerOrderRule::Finish(uint64_t step) {
  steps_.erase(step);
  uint64_t last = step;
  if (const auto next = finished_.find(step + 1); step != UINT64_MAX && next != finished_.end()) {
    last = next->second;
    finished_.erase(next);
  }
  if (step > 0 && IsFinished(step - 1)) {
    std::prev(finished_.upper_bound(step))->second = last;
  } else {
    finished_[step] = last;
  }
}

void LayerOrderRule::Extend(Layer& layer, const Task& task, LayerUse use, const Order& order) {
  layer.ops.AddCurrent(order);
  layer.last = task.op;
  layer.last.site = use.site;
}

void LayerOrderRule::Observe(const Task& task, LayerUse use, Order& order) {
  has_observed_ = true;
  const uint64_t number = task.op.step.value_or(0);
  if (planned_.empty()) return;
  if (settled_ != nullptr && settled_at_ == std::pair(number, use.layer)) {
    return Extend(*settled_, task, use, order);
  }
  settled_ = nullptr;
  if (IsFinished(number)) return;
  StepState& step = steps_[number];
  if (!IsPlanned(use.layer)) return;

  const auto [entry, added] = step.layers.try_emplace(use.layer);
  Layer& layer = entry->second;
  Extend(layer, task, use, order);
  if (added) layer.first = layer.last;
  if (!layer.follows_previous && entry != step.layers.begin()) {
    const auto& [previous_number, previous] = *std::prev(entry);
    const bool same_launch = task.folded && previous.last.id == task.op.id;
    layer.follows_previous =
        previous_number + 1 == use.layer && (same_launch || previous.ops.FindPreceding(order));
    if (layer.follows_previous) ++step.links;
  }
  if (step.layers.size() == planned_count_ && step.links + planned_.size() == planned_count_) {
    Finish(number);
  } else if (layer.follows_previous || entry == step.layers.begin()) {
    settled_ = &layer;
    settled_at_ = {number, use.layer};
  }
}

std::vector<LayerRange> LayerOrderRule::Skipped(const StepState& step) const {
  std::vector<LayerRange> skipped;
  auto ran = step.layers.begin();
  for (LayerRange left : planned_) {
    for (; ran != step.layers.end() && ran->first < left.end; ++ran) {
      if (left.begin < ran->first) skipped.push_back({left.begin, ran->first});
      left.begin = ran->first + 1;
    }
    if (left.begin < left.end) skipped.push_back(left);
  }
  return skipped;
}

std::vector<BrokenLink> LayerOrderRule::Check(const Catalog& catalog, Doubt doubt,
                                              Findings& findings) const {
  std::vector<BrokenLink> broken;
  std::vector<std::string> details;
  uint64_t faults = 0;
  // A fault that recurs in every step gets one line, so that it cannot crowd out another.
  std::set<LayerRange> skips_listed;
  std::set<uint32_t> links_listed;
  const auto add = [&](bool is_new, const auto&... words) {
    ++faults;
    if (is_new) details.push_back(absl::StrCat(words...));
  };
  for (const auto& [number, step] : steps_) {
    // What a stuck op would have done is not known.
    if (stuck_steps_.contains(number)) continue;
    for (const LayerRange layers : Skipped(step)) {
      add(skips_listed.insert(layers).second, "step ", number, " never runs ", Describe(layers));
    }
    for (const auto& [index, layer] : step.layers) {
      const auto previous = index == 0 ? step.layers.end() : step.layers.find(index - 1);
      if (layer.follows_previous || previous == step.layers.end()) continue;
      broken.push_back({previous->second.last, layer.first});
      add(links_listed.insert(index).second, "in step ", number, ", layer ", index, " (from ",
          Quoted(catalog.site(layer.first.site).name), ") does not wait for layer ", index - 1);
    }
  }
  if (faults == 0) return broken;
  if (Witness* witness = findings.Add(Kind::kLayerOrder, kNoTime, doubt, faults)) {
    witness->subject = "a step does not run each layer after the one before";
    witness->details = std::move(details);
  }
  return broken;
}

}  // namespace racecheck::checker
