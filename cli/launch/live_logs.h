// Finds the rings of a run as its processes make them, and gives their records to the lowering in
// order of time.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "capture/lower/lower.h"
#include "cli/launch/log_folder.h"
#include "cli/launch/ring_reader.h"

namespace racecheck::cli {

class LiveLogs {
 public:
  // If it `keeps` them, each ring's log is copied to a file beside it.
  LiveLogs(LogFolder& folder, bool keeps, lower::Lowering& lowering)
      : folder_(folder), keeps_(keeps), lowering_(lowering) {}

  // Returns false if the deadline came before it had caught up.
  bool Feed(std::chrono::steady_clock::time_point deadline);
  // Every record from before this time has been fed, but for those that are logged late.
  uint64_t fed_until_ns() const { return fed_until_ns_; }

  // These are for when all the processes have gone.
  void FeedTheRest();
  // The lowering's numbers of the logs, in order of pid.
  std::vector<uint32_t> Order() const;
  std::vector<LoggedProcess> Processes() const;  // In that order.
  absl::Status KeepingStatus() const;

 private:
  void FindNewRings();
  bool FeedUntil(uint64_t time_ns, std::chrono::steady_clock::time_point deadline);

  LogFolder& folder_;
  const bool keeps_;
  lower::Lowering& lowering_;
  std::vector<std::unique_ptr<RingReader>> rings_;  // By the lowering's number.
  std::map<std::filesystem::path, uint32_t> numbers_;
  uint32_t logs_made_ = 0;
  uint64_t fed_until_ns_ = 0;
};

}  // namespace racecheck::cli
