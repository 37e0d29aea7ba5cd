// Checks traces while they grow, and tells of each new finding on standard error.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <vector>

#include "absl/status/statusor.h"
#include "checker/live_check.h"
#include "cli/checking.h"
#include "cli/memory_budget.h"
#include "common/flags.h"
#include "trace/open/growing.h"

namespace racecheck::cli {

Flag StopAtErrorFlag();

class Watcher {
 public:
  using Clock = std::chrono::steady_clock;

  // `checking` must outlive this, and hears of the findings so far.
  Watcher(Checking& checking, const Arguments& arguments, uint64_t most_kept_bytes = UINT64_MAX);

  // From the first call on, --max-memory holds. A program that starts later would inherit it.
  void StartBudget();

  absl::StatusOr<trace::GrowingTrace*> Follow(const std::string& path);
  void Invalidate() { check_.Invalidate(); }

  // How much the files may hold together.
  uint64_t most_kept_bytes() const { return most_kept_bytes_; }
  // The traces go on in memory alone: because of this error, or else that limit.
  void StopKeeping(std::error_code error);
  bool keeps_all() const { return keeps_all_; }
  std::error_code keeping_error() const { return keeping_error_; }

  // Returns whether it has caught up.
  bool Advance(Clock::time_point deadline);
  // Whether every trace has reached its footer, and they are all that their headers count.
  bool has_read_whole_job() const { return unread_.empty() && check_.HasReadWholeJob(); }
  bool wants_to_stop() const { return wants_to_stop_; }

  // Once the traces have ended. Nothing if their files can give a better report.
  std::optional<report::Report> Conclude();

 private:
  void AddNewTraces();
  report::Report InContext(const report::Report& news) const;
  void Announce(const report::Report& so_far);

  Checking& checking_;
  const bool stops_at_error_;
  const uint64_t most_kept_bytes_;
  const Clock::time_point quiet_until_;
  std::unique_ptr<MemoryBudget> budget_;
  std::vector<std::unique_ptr<trace::GrowingTrace>> traces_;
  std::vector<const trace::GrowingTrace*> unread_;  // They have no field yet.
  checker::LiveCheck check_;
  std::set<std::string> announced_;
  std::error_code keeping_error_;
  bool keeps_all_ = true;
  bool wants_to_stop_ = false;
  bool has_given_up_ = false;
};

}  // namespace racecheck::cli
