#include "cli/launch/pipeline.h"

#include <utility>

#include "common/status.h"

namespace racecheck::cli {
namespace {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

constexpr auto kTurn = 20ms;
constexpr auto kTimeBetweenChecks = 200ms;
// Symbolisers hold much memory, and a server soon has no new sites for them.
constexpr auto kTimeBetweenRests = 10s;

}  // namespace

Pipeline::Pipeline(LogFolder& logs, bool keeps_logs, const lower::Options& options,
                   const std::filesystem::path& trace_folder, Watcher* watcher)
    : watcher_(watcher),
      files_(trace_folder, watcher),
      lowering_(options, files_.Sinks()),
      logs_(logs, keeps_logs, lowering_),
      next_check_(Clock::now() + kTimeBetweenChecks),
      next_rest_(Clock::now() + kTimeBetweenRests) {}

Then Pipeline::Turn(bool is_ending) {
  const Clock::time_point now = Clock::now();
  if (watcher_ != nullptr) watcher_->StartBudget();
  const bool has_fed_all = !is_watcher_behind_ && logs_.Feed(now + kTurn);
  if (watcher_ != nullptr && !is_watcher_behind_ && now >= next_check_) {
    lowering_.Hurry(logs_.fed_until_ns());
    lowering_.Flush();
    if (lowering_.WasUpset()) watcher_->Invalidate();
    next_check_ = now + kTimeBetweenChecks;
    is_watcher_behind_ = true;
  }
  if (watcher_ != nullptr && is_watcher_behind_) {
    is_watcher_behind_ = !watcher_->Advance(Clock::now() + kTurn);
  }
  if (is_ending || now >= next_rest_) {
    lowering_.Rest();
    next_rest_ = now + kTimeBetweenRests;
  }
  if (watcher_ != nullptr && watcher_->wants_to_stop()) return Then::kStopProgram;
  return has_fed_all && !is_watcher_behind_ ? Then::kRest : Then::kGoOn;
}

const LiveLogs& Pipeline::Drain() {
  if (watcher_ != nullptr) watcher_->StartBudget();
  logs_.FeedTheRest();
  return logs_;
}

absl::StatusOr<std::vector<std::string>> Pipeline::Finish(lower::Lowering::Ending ending) {
  ending.order = logs_.Order();
  RETURN_IF_ERROR(lowering_.Finish(ending));
  if (watcher_ != nullptr && lowering_.WasUpset()) watcher_->Invalidate();
  return files_.Close(ending.order);
}

}  // namespace racecheck::cli
