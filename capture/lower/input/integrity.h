// Says what is lacking in the raw logs of a run that is over. A log is good up to its first bad
// record.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "capture/log/reader.h"
#include "capture/lower/lower.h"

namespace racecheck::lower {

struct Shortfall {
  std::vector<std::string> gaps;
  bool lacks_records = false;  // The run made calls that are not in the logs.
};

// Leaves out copies, and tells whether whole logs are missing. It reads only each log's two ends.
// Fails for a file that is no raw log at all, or is of a later version.
absl::StatusOr<std::vector<RawLog>> DistinctLogs(std::span<const RawLog> logs, Shortfall& missing);

// `reader` has gone through the log as far as it can.
Shortfall ShortfallOf(const RawLog& log, const log::Reader& reader);

}  // namespace racecheck::lower
