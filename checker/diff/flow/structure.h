// What can be said of two flows without their values: whether they have the same kernels, configs
// and data flow, with no float atomics.
#pragma once

#include <optional>
#include <string>

#include "checker/diff/divergence.h"
#include "checker/diff/flow/lineup.h"

namespace racecheck::checker::diff::flow {

// With neither of the two, all of that holds.
struct Structure {
  std::optional<report::Finding> finding;
  // The first op of which it fails, where the bits may be the same even so.
  std::optional<std::string> doubt;
  uint64_t matched_ops = 0;
};

Structure CompareStructure(const Lineup& lineup, const RunNames& names);

}  // namespace racecheck::checker::diff::flow
