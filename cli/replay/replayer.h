// Runs one occurrence of a race in both orders, and says what that showed. A program that records
// itself follows a schedule through its gate. Any other is held back by a virtual device.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "checker/check.h"
#include "checker/witness/outcome.h"
#include "checker/witness/witness.h"
#include "cli/launch/trials.h"

namespace racecheck::cli {

// From the least telling to the most.
enum class Label : uint8_t { kWaited, kNotReplayed, kNoEffect, kChanges };
const char* NameOf(Label label);

struct Replay {
  static Replay Not(std::string why) { return {Label::kNotReplayed, std::move(why)}; }

  Label label = Label::kNotReplayed;
  std::string words;
  std::vector<std::string> digests;
  std::optional<checker::Settlement> settlement;
};

// What one run gave.
struct RunOutput {
  static absl::StatusOr<RunOutput> Of(const Trial& trial);

  checker::ReplayOutcome outcome;
  uint64_t printed = 0;
  bool has_printed = false;
  std::optional<uint64_t> on_device;  // What its work wrote and left there, if that was hashed.
  bool lacks_memory = false;          // Some of that was not.
  std::string failure;
};

// How a report speaks of two runs.
struct Wording {
  static Wording ForOrdersOf(const report::Op& op);

  std::string first;  // "with `fill` first".
  std::string second;
  std::string both;
};

// If the runs differ, the first must give its own output `again`.
absl::StatusOr<Replay> Compare(const RunOutput& first, const RunOutput& second,
                               const Wording& wording,
                               const std::function<absl::StatusOr<RunOutput>()>& again);

// The command, and the run of it in which its races were found. They outlive a replayer.
struct Subject {
  Trials& trials;
  const std::vector<std::string>& command;
  const Conditions& conditions;
  const Trial& first;
};

class Replayer {
 public:
  virtual ~Replayer() = default;

  // `name` is new, and fit for a file.
  virtual absl::StatusOr<Replay> Swap(const report::Finding& race, const checker::Swap& swap,
                                      const std::string& name) = 0;
  // For a race among the threads of one kernel.
  virtual absl::StatusOr<Replay> Shuffle(const report::Finding& /*race*/) {
    return Replay::Not("only a virtual device can reorder a kernel's threads; use --virtual");
  }
};

// by_schedule.cc and by_device.cc. `output` is that of the first run.
std::unique_ptr<Replayer> ReplayBySchedule(const Subject& subject, const RunOutput& output);
std::unique_ptr<Replayer> ReplayByDevice(const Subject& subject, const RunOutput& output);

}  // namespace racecheck::cli
