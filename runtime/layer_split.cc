#include "runtime/layer_split.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>

#include "absl/strings/str_join.h"
#include "common/status.h"

namespace racecheck::runtime {
namespace {

absl::Status CheckCounts(int layers, int dies) {
  if (layers < 1) return InvalidInput("cannot split a model of ", layers, " layers");
  if (dies < 1 || dies > kMaxDies) {
    return InvalidInput("cannot split layers over ", dies, " devices: use 1 to ", kMaxDies);
  }
  if (dies > layers) {
    return InvalidInput("cannot split ", layers, " layers over ", dies,
                        " devices: one would be empty");
  }
  return absl::OkStatus();
}

bool Fits(std::span<const int> boundaries, int layers, int dies) {
  return dies >= 2 && std::ssize(boundaries) == dies - 1 && boundaries.front() > 0 &&
         boundaries.back() < layers &&
         std::adjacent_find(boundaries.begin(), boundaries.end(), std::greater_equal<>()) ==
             boundaries.end();
}

}  // namespace

absl::StatusOr<LayerSplit> SplitLayers(int layers, int dies, const SplitOverrides& overrides) {
  RETURN_IF_ERROR(CheckCounts(layers, dies));
  LayerSplit split;
  std::vector<int> boundaries = overrides.boundaries;
  if (!boundaries.empty() && !Fits(boundaries, layers, dies)) {
    split.warning =
        absl::StrCat("ignoring the boundaries ", absl::StrJoin(boundaries, ","), ": ", dies,
                     " devices take ", dies - 1, ", strictly increasing, from 1 to ", layers - 1);
    boundaries.clear();
  }
  if (boundaries.empty() && dies == 2 && overrides.boundary > 0) {
    boundaries = {std::min(overrides.boundary, layers - 1)};
  }
  const auto first_layer = [&](int die) {
    if (!boundaries.empty() && die > 0 && die < dies) return boundaries[die - 1];
    return static_cast<int>(int64_t{layers} * die / dies);
  };
  for (int die = 0; die < dies; ++die)
    split.dies.push_back({first_layer(die), first_layer(die + 1)});
  return split;
}

}  // namespace racecheck::runtime
