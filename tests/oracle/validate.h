#pragma once

#include "absl/status/status.h"
#include "tests/oracle/job.h"

namespace racecheck::oracle {

// The contract's list of invalid input, less the checksum, which messages in memory do not have. It
// also refuses what the contract gives no meaning, such as one rank in two processes.
absl::Status Validate(const Job& job);

}  // namespace racecheck::oracle
