// Runs a command again and again, for `verify` and `confirm`. Each run gets an empty standard
// input, and a folder for its trace.
//
// On a virtual device every run is captured. Otherwise the first run has no probes, and
// RACECHECK_TRACE names its folder. If it records nothing there, it is run again and captured, as
// are all after it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/command.h"
#include "cli/launch/capturer.h"
#include "common/scratch.h"
#include "trace/input.h"

namespace racecheck::cli {

Flag KeepFlag();
Flag TrialTimeoutFlag();

struct Trial {
  std::vector<std::unique_ptr<trace::Input>> inputs;
  std::filesystem::path folder;  // Of those.
  uint64_t printed = 0;          // A hash of its standard output.
  std::string failure;           // How it ended, with its last words; empty if it exited 0.
  bool has_printed = false;
  bool was_stopped = false;  // By --timeout.
  // As Captured has them.
  log::ReplayResult replay;
  std::vector<lower::Origins> origins;
};

class Trials {
 public:
  // In the folder that --keep names, or else in a temporary one that goes when this does.
  static absl::StatusOr<std::unique_ptr<Trials>> Open(const Arguments& arguments);

  explicit Trials(Capturer capturer);
  Trials(const Trials&) = delete;
  Trials& operator=(const Trials&) = delete;
  ~Trials();

  // Whether the traces come from the probes. Without --virtual, the first run decides it.
  bool captures() const { return source_ == Source::kProbes; }
  bool is_virtual() const { return capturer_.is_virtual(); }

  // `name` is new, and fit for a file. `schedule` is the text of one, or empty. It is an error if
  // the command cannot start, is interrupted, or neither records itself nor calls a GPU.
  absl::StatusOr<Trial> Run(const std::vector<std::string>& command, const std::string& name,
                            const Conditions& conditions = {}, const std::string& schedule = "");
  // Frees its disk space, unless that is to be kept.
  void Discard(const Trial& trial) const;

 private:
  enum class Source : uint8_t { kUnknown, kRecorder, kProbes };

  absl::StatusOr<Outcome> RunRecorded(Invocation invocation, const Conditions& conditions,
                                      const std::string& folder,
                                      const std::string& schedule_path) const;

  Capturer capturer_;
  Source source_;
  bool has_captured_ = false;
  std::optional<ScratchFolder> scratch_;
  std::filesystem::path folder_;
};

}  // namespace racecheck::cli
