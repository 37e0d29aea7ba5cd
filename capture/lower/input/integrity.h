// Decides how much of a run's raw logs can be trusted, and says what is lacking.
//
// A log is good up to its first bad record. What its process did after that may have ordered the
// processes that share memory, so their logs are used only up to that moment too. What is left is
// then a start of the run, and a race in it is a race of the whole.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "capture/lower/lower.h"

namespace racecheck::lower {

struct TrustedLogs {
  std::vector<RawLog> logs;  // Each holds whole records only.
  std::vector<std::string> gaps;
  bool lacks_records = false;  // The run made calls that are not in `logs`.
};

// Fails for a file that is no raw log at all, or is of a later version.
absl::StatusOr<TrustedLogs> Trust(std::span<const RawLog> logs);

}  // namespace racecheck::lower
