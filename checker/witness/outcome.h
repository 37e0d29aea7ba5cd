// What a run's trace says about its result, for telling two replays apart.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "trace/input.h"

namespace racecheck::checker {

struct ReplayOutcome {
  // Over the digests of all that host threads read, in order. Nothing if none of it has one.
  std::optional<uint64_t> host_reads;
  bool followed_schedule = false;  // A gate ran every process by its file, to the end.
};

// The inputs are valid.
absl::StatusOr<ReplayOutcome> ReadOutcome(std::span<const trace::Input* const> inputs);

}  // namespace racecheck::checker
