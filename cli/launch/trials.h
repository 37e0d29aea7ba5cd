// Runs a traced command again and again, for `verify` and `confirm`. Each run gets an empty
// standard input, and a folder for its trace that RACECHECK_TRACE names.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/command.h"
#include "cli/launch/program.h"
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
};

class Trials {
 public:
  // In the folder that --keep names, or else in a temporary one that goes when this does.
  static absl::StatusOr<std::unique_ptr<Trials>> Open(const Arguments& arguments);

  // `name` is new, and fit for a file. `schedule` is the text of one, or empty. It is an error if
  // the command cannot start, is interrupted or leaves no trace.
  absl::StatusOr<Trial> Run(const std::vector<std::string>& command, const std::string& name,
                            const std::string& schedule = "") const;
  // Frees its disk space, unless that is to be kept.
  void Discard(const Trial& trial) const;

 private:
  std::optional<ScratchFolder> scratch_;
  std::filesystem::path folder_;
  TimeLimit limit_;
};

}  // namespace racecheck::cli
