#include "checker/rules/layer_plans.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "checker/report/words.h"
#include "trace/trace.pb.h"

namespace racecheck::checker {
namespace {

using Stage = LayerPlan::Stage;

void SortUnique(std::vector<uint32_t>& numbers) {
  std::ranges::sort(numbers);
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
}

std::vector<Stage> NonEmptyStages(const LayerPlan& plan) {
  std::vector<Stage> stages = plan.stages;
  std::erase_if(stages, [](const Stage& stage) { return stage.layers.begin == stage.layers.end; });
  return stages;
}

std::string Owner(const Stage& stage) {
  return stage.devices.empty() ? "the host" : Numbered("device", stage.devices);
}

std::vector<std::string> Faults(const LayerPlan& plan) {
  std::vector<std::string> faults;
  const auto add = [&](const auto&... words) {
    faults.push_back(absl::StrCat("plan ", Quoted(plan.source), " ", words...));
  };
  std::vector<LayerRange> ranges;
  for (const Stage& stage : NonEmptyStages(plan)) {
    const LayerRange layers = stage.layers;
    if (layers.begin > layers.end) {
      add("has a stage that begins at layer ", layers.begin, " and ends at ", layers.end);
      continue;
    }
    if (layers.end > plan.layer_count) {
      add("gives ", Owner(stage), " ", Describe(layers), " of only ", plan.layer_count);
    }
    if (!ranges.empty() && layers.begin < ranges.back().begin) {
      add("runs ", Describe(layers), " after ", Describe(ranges.back()));
    }
    ranges.push_back(layers);
  }
  std::ranges::sort(ranges);
  uint32_t covered = 0;
  const auto check_gap = [&](uint32_t next) {
    next = std::min(next, plan.layer_count);
    if (covered < next) add("leaves ", Describe({covered, next}), " with no stage");
  };
  for (const LayerRange layers : ranges) {
    check_gap(layers.begin);
    if (layers.begin < covered) {
      add("gives ", Describe({layers.begin, std::min(covered, layers.end)}), " two stages");
    }
    covered = std::max(covered, layers.end);
  }
  check_gap(plan.layer_count);
  return faults;
}

// Both plans have no faults of their own.
void AddDisagreements(const LayerPlan& a, const LayerPlan& b, std::vector<std::string>& faults) {
  if (a.layer_count != b.layer_count) {
    faults.push_back(absl::StrCat(Quoted(a.source), " plans ", Count(a.layer_count, "layer"),
                                  ", but ", Quoted(b.source), " plans ", b.layer_count));
  }
  const std::vector<Stage> ours = NonEmptyStages(a);
  const std::vector<Stage> theirs = NonEmptyStages(b);
  for (auto x = ours.begin(), y = theirs.begin(); x != ours.end() && y != theirs.end();) {
    const LayerRange both{std::max(x->layers.begin, y->layers.begin),
                          std::min(x->layers.end, y->layers.end)};
    if (x->devices != y->devices) {
      faults.push_back(absl::StrCat(Quoted(a.source), " gives ", Describe(both), " to ", Owner(*x),
                                    ", but ", Quoted(b.source), " to ", Owner(*y)));
    }
    if (x->layers.end == both.end) ++x;
    if (y->layers.end == both.end) ++y;
  }
}

}  // namespace

std::string Describe(LayerRange layers) {
  if (layers.end - layers.begin == 1) return absl::StrCat("layer ", layers.begin);
  return absl::StrCat("layers ", layers.begin, "-", layers.end - 1);
}

void LayerPlans::Add(const v1::LayerPlan& stated) {
  LayerPlan plan{stated.source(), stated.layer_count()};
  plan.inferred = stated.inferred();
  for (const v1::LayerPlan::Stage& stage : stated.stage()) {
    plan.stages.push_back(
        {{stage.begin(), stage.end()}, {stage.device().begin(), stage.device().end()}});
    SortUnique(plan.stages.back().devices);
  }
  if (std::ranges::find(plans_, plan) == plans_.end()) plans_.push_back(std::move(plan));
}

std::vector<LayerRange> LayerPlans::Planned() const {
  std::vector<LayerRange> ranges;
  for (const LayerPlan& plan : plans_) {
    for (const Stage& stage : plan.stages) {
      const LayerRange layers{stage.layers.begin, std::min(stage.layers.end, plan.layer_count)};
      if (layers.begin < layers.end) ranges.push_back(layers);
    }
  }
  std::ranges::sort(ranges);
  std::vector<LayerRange> merged;
  for (const LayerRange layers : ranges) {
    if (merged.empty() || merged.back().end < layers.begin) merged.push_back(layers);
    merged.back().end = std::max(merged.back().end, layers.end);
  }
  return merged;
}

std::vector<uint32_t> LayerPlans::DevicesOf(uint32_t layer) const {
  std::vector<uint32_t> devices;
  for (const LayerPlan& plan : plans_) {
    for (const Stage& stage : plan.stages) {
      if (!stage.layers.Has(layer)) continue;
      devices.insert(devices.end(), stage.devices.begin(), stage.devices.end());
    }
  }
  SortUnique(devices);
  return devices;
}

void LayerPlans::Check(Findings& findings) const {
  std::vector<std::string> faults;
  const LayerPlan* first_sound = nullptr;
  for (const LayerPlan& plan : plans_) {
    const std::vector<std::string> own = Faults(plan);
    faults.insert(faults.end(), own.begin(), own.end());
    if (!own.empty()) continue;
    if (first_sound != nullptr) {
      AddDisagreements(*first_sound, plan, faults);
    } else {
      first_sound = &plan;
    }
  }
  if (faults.empty()) return;
  if (Witness* witness = findings.Add(Kind::kLayerPlan)) {
    witness->subject = "the plans do not give each layer one owner";
    witness->details = std::move(faults);
  }
}

}  // namespace racecheck::checker
