// The launcher of `run`, `verify` and `confirm`. It runs the program under test and all that it
// starts, to their end or to a time limit.
//
// The program keeps our process group, so a terminal treats it as it would without us. Signals sent
// to us are passed on, and we outlive them to report.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>

#include "absl/status/statusor.h"
#include "capture/log/roster.h"
#include "common/flags.h"
#include "common/spawn.h"

namespace racecheck::cli {

using TimeLimit = std::optional<std::chrono::duration<double>>;

// What --timeout gives.
absl::StatusOr<TimeLimit> TimeLimitFrom(const Arguments& arguments);

struct Outcome {
  pid_t program = 0;
  // As waitpid gives them: the program's, and those of the processes that it left running.
  std::map<pid_t, int> statuses;
  TimeLimit stopped_after;       // The limit, if it was reached.
  bool was_stopped = false;      // By what was done meanwhile.
  bool was_interrupted = false;  // We were sent a signal that asks us to stop.
};

// What to do after a turn of the work that goes on while the program runs.
enum class Then : uint8_t { kRest, kGoOn, kStopProgram };

// A turn must be short. Once the run `is_ending`, it must leave no child process of its own behind,
// since those would be taken for the program's.
using Meanwhile = std::function<Then(bool is_ending)>;

// The roster, if there is one, is told of requests to stop.
absl::StatusOr<Outcome> RunProgram(Invocation invocation, TimeLimit limit, log::Roster* roster,
                                   const Meanwhile& meanwhile = nullptr);

}  // namespace racecheck::cli
