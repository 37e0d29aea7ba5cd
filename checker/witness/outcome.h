// What a run's trace says about its result, for telling two replays apart.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trace/input.h"

namespace racecheck::checker {

struct ReplayOutcome {
  // One captured op that has run.
  struct Work {
    uint64_t inputs = 0;
    uint64_t outputs = 0;
    bool sums_floats = false;
  };

  // Over the digests of all that host threads read, or that captured work wrote to the host's
  // memory. Nothing if none of it has one.
  std::optional<uint64_t> host_reads;
  // Over all that captured work read and wrote, whatever the order of its queues.
  uint64_t read = 0;
  uint64_t written = 0;
  uint64_t unhashed_ops = 0;  // Captured work that was not run, or used what was not computed.
  std::map<std::string, std::vector<Work>> work;  // By its site's name, in the trace's order.
  bool followed_schedule = false;  // A gate ran every process by its file, to the end.
};

// The inputs are valid.
absl::StatusOr<ReplayOutcome> ReadOutcome(std::span<const trace::Input* const> inputs);

}  // namespace racecheck::checker
