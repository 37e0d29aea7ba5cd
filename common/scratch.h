// Room on disk for what one command needs only while it runs.
#pragma once

#include <sys/types.h>

#include <filesystem>

#include "absl/status/status.h"

namespace racecheck {

// $TMPDIR, or else `preferred` if it can be written to, or else /tmp. The path is absolute, since a
// program that is told of it may change its directory.
std::filesystem::path TemporaryFolder(const char* preferred = "/tmp");

// A new folder in TemporaryFolder(). It goes when this does, unless that is in a forked child.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  // The path is empty if the folder could not be made, and the status then says why.
  const std::filesystem::path& path() const { return path_; }
  const absl::Status& status() const { return status_; }

 private:
  std::filesystem::path path_;
  absl::Status status_;
  const pid_t owner_;
};

}  // namespace racecheck
