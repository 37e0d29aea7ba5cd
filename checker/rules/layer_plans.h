// layer-plan, and what the plans say to the other layer rules. Layers are kept as ranges, since a
// plan may claim billions.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "checker/rules/finding.h"

namespace racecheck::v1 {
class LayerPlan;
}

namespace racecheck::checker {

struct LayerRange {
  uint32_t begin = 0;
  uint32_t end = 0;

  bool Has(uint32_t layer) const { return begin <= layer && layer < end; }
  friend auto operator<=>(const LayerRange&, const LayerRange&) = default;
};

// "layer 3", "layers 3-7".
std::string Describe(LayerRange layers);

struct LayerPlan {
  struct Stage {
    LayerRange layers;
    std::vector<uint32_t> devices;  // Sorted.

    friend bool operator==(const Stage&, const Stage&) = default;
  };

  std::string source;
  uint32_t layer_count = 0;
  std::vector<Stage> stages;
  bool inferred = false;

  friend bool operator==(const LayerPlan&, const LayerPlan&) = default;
};

class LayerPlans {
 public:
  // A plan that several processes state is kept once.
  void Add(const v1::LayerPlan& stated);

  std::span<const LayerPlan> all() const { return plans_; }
  // The layers that some plan has a stage for, as sorted ranges with gaps between them.
  std::vector<LayerRange> Planned() const;
  // Every device that some plan gives the layer, sorted.
  std::vector<uint32_t> DevicesOf(uint32_t layer) const;

  void Check(Findings& findings) const;

 private:
  std::vector<LayerPlan> plans_;
};

}  // namespace racecheck::checker
