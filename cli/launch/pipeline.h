// Moves a run's records from its rings through the lowering into traces while the program runs, and
// lets a watcher check those.
//
// It all happens on one thread, in short turns. No records are taken while the watcher is behind,
// so then the rings fill up and the program waits. Nothing is dropped, and nothing piles up.
#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "capture/lower/lower.h"
#include "cli/launch/live_logs.h"
#include "cli/launch/log_folder.h"
#include "cli/launch/program.h"
#include "cli/launch/trace_files.h"
#include "cli/live/watcher.h"

namespace racecheck::cli {

class Pipeline {
 public:
  // `watcher` may be null.
  Pipeline(LogFolder& logs, bool keeps_logs, const lower::Options& options,
           const std::filesystem::path& trace_folder, Watcher* watcher);

  // A Meanwhile.
  Then Turn(bool is_ending);

  // Once all processes have gone, it takes these two calls. The second returns the traces.
  const LiveLogs& Drain();
  absl::StatusOr<std::vector<std::string>> Finish(lower::Lowering::Ending ending);

 private:
  using Clock = std::chrono::steady_clock;

  Watcher* const watcher_;
  TraceFiles files_;
  lower::Lowering lowering_;
  LiveLogs logs_;
  Clock::time_point next_check_;
  Clock::time_point next_rest_;
  bool is_watcher_behind_ = false;
};

}  // namespace racecheck::cli
