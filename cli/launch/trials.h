// Runs a traced command again and again, for `verify` and `confirm`. Each run gets an empty
// standard input, and a folder for its trace that RACECHECK_TRACE names.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/command.h"
#include "trace/input.h"

namespace racecheck::cli {

// --keep=DIR.
Flag KeepFlag();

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
  Trials(const Trials&) = delete;
  Trials& operator=(const Trials&) = delete;
  ~Trials();

  // `name` is new, and fit for a file. `schedule` is the text of one, or empty. It is an error if
  // the command cannot start, is interrupted or leaves no trace.
  absl::StatusOr<Trial> Run(const std::vector<std::string>& command, const std::string& name,
                            const std::string& schedule = "");
  // Frees its disk space, unless that is to be kept.
  void Discard(const Trial& trial) const;

 private:
  Trials(std::filesystem::path folder, bool kept) : folder_(std::move(folder)), kept_(kept) {}

  const std::filesystem::path folder_;
  const bool kept_;
};

}  // namespace racecheck::cli
