// A wait that came before its event's first record shows what the program meant, which the order of
// reading would get backwards: that the wait should follow the record.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "checker/repair/edge.h"
#include "checker/schedule/job.h"

namespace racecheck::checker {

// An edge from each such record to its wait, unless the record follows the wait.
absl::StatusOr<std::vector<Edge>> ProposeForEarlyWaits(Job& job);

}  // namespace racecheck::checker
