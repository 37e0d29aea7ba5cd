// One reading of a job: its files are merged as streams, and an observer sees each step once
// everything that precedes it has been seen.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "checker/schedule/hangs.h"
#include "checker/schedule/job.h"
#include "checker/schedule/names.h"
#include "checker/schedule/observer.h"
#include "common/status.h"

namespace racecheck::checker {

struct Process {
  uint32_t number = 0;
  size_t input = 0;         // In Job::inputs.
  uint64_t listed_ops = 0;  // Read from its file, so without those of graphs.
};

// What a reading learns without any observer. Only `processes` is set if the observer ended it.
struct Reading {
  std::vector<Process> processes;  // By place in the job.
  std::vector<Hang> mismatches;
  std::vector<Hang> deadlocks;
  std::vector<std::string> missing;  // Why the trace is not complete.
  std::vector<std::string> notes;    // The producers', each once.
  std::vector<StuckQueue> stuck_queues;
  OpCounts counts;
  uint64_t steps = 0;
  uint64_t stuck_ops = 0;
  absl::flat_hash_set<SiteId> folded_sites;
  uint64_t abridged_launches = 0;
  bool lost_bet = false;  // On abridging. If so, nothing else is set but `processes`.
  uint64_t search_work = 0;
  std::vector<uint64_t> standing_wait_counts;
  bool has_observed = false;   // Whether an op's action is `observed`.
  bool stopped_short = false;  // For lack of memory.
};

// Reads the job to its end. When a reading has to start again, it asks for a new observer.
absl::StatusOr<Reading> Read(Job& job, const std::function<Observer&()>& new_observer);

using Deadline = std::chrono::steady_clock::time_point;

class Pass;

// A reading of a job that `is_growing`. It never starts again by itself.
class OngoingReading {
 public:
  static absl::StatusOr<std::unique_ptr<OngoingReading>> Open(Job& job, Observer& observer);

  explicit OngoingReading(std::unique_ptr<Pass> pass);
  ~OngoingReading();

  // Returns whether it has read all that there is for now. It stops for good once the job's
  // `totals` show a failed assumption, or memory is short.
  absl::StatusOr<bool> Advance(Deadline deadline);

  // Whether an op has turned up that does not follow what had been forgotten.
  bool fell_below_watermark() const;

  // Whether every input has ended, and they are as many as their headers say.
  bool has_read_whole_job() const;

  // It has no hangs, since what ops wait for may yet come.
  Reading SoFar() const;
  // Once the inputs have ended.
  Reading Conclude();

 private:
  const std::unique_ptr<Pass> pass_;
};

template <class T>
struct Observed {
  Reading reading;
  std::unique_ptr<T> observer;
};

// The same, with an observer of type T made from `arguments`.
template <class T, class... Arguments>
absl::StatusOr<Observed<T>> ReadWith(Job& job, const Arguments&... arguments) {
  std::unique_ptr<T> observer;
  const auto new_observer = [&]() -> Observer& {
    return *(observer = std::make_unique<T>(arguments...));
  };
  ASSIGN_OR_RETURN(Reading reading, Read(job, new_observer));
  return Observed<T>{std::move(reading), std::move(observer)};
}

}  // namespace racecheck::checker
