// Runs a program under the probes, and turns its raw logs into traces. `run` does that once, and
// `verify` and `confirm` once for each trial.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "capture/footprint/rules/inexact.h"
#include "capture/footprint/rules/rules.h"
#include "capture/lower/lower.h"
#include "cli/command.h"
#include "cli/launch/program.h"
#include "cli/live/watcher.h"
#include "common/scratch.h"

namespace racecheck::cli {

// A command's own flags, after those that say how a program is captured. Each command has its own
// --timeout, and one that it names like one of the others takes that one's place.
std::vector<Flag> WithCaptureFlags(std::vector<Flag> own);

// What may differ from one run of a program to the next.
struct Conditions {
  uint32_t devices = 1;  // This and the seed count only on a virtual device.
  uint32_t seed = 0;
  Variables variables;  // Added to the environment.
  log::ReplayPlan replay;
};

// One value of --devices.
absl::StatusOr<uint32_t> ParseDevices(const std::string& text);
absl::StatusOr<uint32_t> SeedFrom(const Arguments& arguments);
// What --devices and --seed give.
absl::StatusOr<Conditions> ConditionsFrom(const Arguments& arguments);

// The first flag that is given and means nothing without a virtual device, or "".
std::string FirstVirtualFlag(const Arguments& arguments);

struct Captured {
  Outcome outcome;
  std::string why_no_calls;         // Empty if some process called a GPU.
  std::vector<std::string> traces;  // One for each process. They hold how the run fell short.
  absl::Status kept_logs;           // Why they could not be, if so.
  // These two come only of a replay.
  log::ReplayResult replay;
  std::vector<lower::Origins> origins;  // For each trace.
};

class Capturer {
 public:
  // Reads every flag but --devices and --seed.
  static absl::StatusOr<Capturer> Open(const Arguments& arguments);

  bool is_virtual() const { return is_virtual_; }
  const TimeLimit& limit() const { return limit_; }
  const footprint::Rules& rules() const { return rules_; }
  // Of all runs so far, if --list-inexact asks for them.
  const std::optional<footprint::InexactKernels>& inexact() const { return inexact_; }

  // The traces go into `folder`, and a watcher checks them meanwhile. The raw logs are gone once
  // they have been read, unless `kept_logs` names their folder.
  absl::StatusOr<Captured> Run(Invocation invocation, const Conditions& conditions,
                               const std::filesystem::path& folder,
                               const std::filesystem::path& kept_logs = {},
                               Watcher* watcher = nullptr);

  // Only adds the program's raw logs to the folder of a job.
  absl::StatusOr<Outcome> RunAsPart(Invocation invocation, Conditions conditions,
                                    const std::filesystem::path& job);

  // The traces of logs that were kept, or of a job's folder.
  absl::StatusOr<std::vector<std::string>> Replay(const std::filesystem::path& kept_logs,
                                                  const std::filesystem::path& folder);

 private:
  // Returns why the program cannot work with them, or "".
  absl::StatusOr<std::string> AddProbes(const Conditions& conditions,
                                        const std::filesystem::path& logs, bool are_logs_kept,
                                        const ScratchFolder& scratch, Invocation& invocation) const;
  lower::Options LoweringOptions();

  bool is_virtual_ = false;
  std::string execute_;
  bool watch_host_ = true;
  bool uninitialized_ = false;
  bool profiler_window_ = false;
  TimeLimit limit_;
  footprint::Rules rules_;
  std::optional<footprint::InexactKernels> inexact_;
};

}  // namespace racecheck::cli
