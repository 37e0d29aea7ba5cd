// layer-placement. Judged at the end, since a plan may come last, from each distinct site, layer
// and device that no plan had yet allowed. A later plan can only allow more.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "checker/rules/finding.h"
#include "checker/rules/layer_plans.h"

namespace racecheck::checker {

class PlacementRule {
 public:
  void Observe(const Task& task, LayerUse use, const LayerPlans& plans, Time time);
  void Observe(const Buffer& buffer);
  void Check(const LayerPlans& plans, Findings& findings) const;

 private:
  struct First {
    OpInfo op;
    Time time = kNoTime;
  };
  struct Uses {
    uint64_t count = 0;
    std::unique_ptr<First> first;
  };
  struct Buffers {
    std::string first;
    uint64_t count = 0;
  };
  struct Allowance {
    size_t plans_asked = 0;
    bool allowed = false;
  };

  // All by layer and device.
  std::optional<uint64_t> last_allowed_;
  absl::flat_hash_map<uint64_t, Allowance> allowances_;
  absl::flat_hash_map<std::tuple<uint32_t, uint32_t, SiteId>, Uses> ops_;
  std::map<std::pair<uint32_t, uint32_t>, Buffers> buffers_;
};

}  // namespace racecheck::checker
