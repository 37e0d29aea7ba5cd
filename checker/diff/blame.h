// Words one difference as a finding, and looks for its cause. In order of preference:
//   1. a race on the bytes in question, followed back through ops that were not compared;
//   2. floats that the op adds in no fixed order, or another finding of the checker on those bytes;
//   3. the op's config, or that of the op which wrote its input;
//   4. its graph, or the devices of its layer;
//   5. the runs' inputs, or the kernel itself.
#pragma once

#include <array>

#include "absl/status/statusor.h"
#include "checker/diff/divergence.h"
#include "checker/diff/order.h"
#include "checker/diff/tally.h"
#include "checker/report/report.pb.h"

namespace racecheck::checker::diff {

struct Case {
  Runs& runs;
  RunNames names;
  std::array<RunOrder*, 2> orders;
  const Tally& tally;
  bool strict = false;
};

absl::StatusOr<report::Finding> Blame(const Case& of, const Difference& difference);

}  // namespace racecheck::checker::diff
