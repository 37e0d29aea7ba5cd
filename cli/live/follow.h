// `check --follow`: watches the files of recorders until they have all ended.
#pragma once

#include "absl/status/status.h"
#include "cli/checking.h"
#include "common/flags.h"

namespace racecheck::cli {

// Returns when the operands have ended, at Ctrl-C, or for --stop-at-error.
absl::Status FollowOperands(Checking& checking, const Arguments& arguments);

}  // namespace racecheck::cli
