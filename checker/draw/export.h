// Writes a job as Chrome trace-event JSON, which Perfetto opens: a slice for each op, a track for
// each queue, an arrow for each wait and a mark on the ops of each finding. Time is logical.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "checker/options.h"
#include "trace/input.h"

namespace racecheck::checker {

// Checks the job first, so an invalid one writes nothing. The text then streams to `write`, which
// returns false to end the export early.
absl::Status Export(std::span<const trace::Input* const> inputs, const Options& options,
                    const std::function<bool(std::string_view)>& write);

}  // namespace racecheck::checker
