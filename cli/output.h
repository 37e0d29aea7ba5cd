// Where a command's result goes. A regular file appears whole, at Commit, or not at all.
// Standard output, devices and pipes are written as the bytes come.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cli/command.h"

namespace racecheck::cli {

// --output=FILE, for a command's list of flags.
Flag OutputFlag();

class Output {
 public:
  // "" and "-" are standard output. Open before the work, so that a bad path fails at once.
  static absl::StatusOr<std::unique_ptr<Output>> Open(const std::string& path);

  // Opens what --output names, unless that is one of the operands.
  static absl::StatusOr<std::unique_ptr<Output>> Open(const Arguments& arguments);

  // Whether `path` leads to a regular file that an output may take the place of.
  static bool WouldReplace(const std::string& path);
  // Removes such a file. The one that takes its place gets its permissions.
  static void RemoveOlder(const std::string& path);

  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output();

  // Buffered. False once a write has failed; Commit says why.
  bool Write(std::string_view bytes);
  void Flush();

  // kCancelled if the reader of a pipe has gone, as `head` does.
  absl::Status Commit();

  bool is_terminal() const;

 private:
  explicit Output(std::string name);

  void OpenReplacement();
  void Publish();
  void Fail();

  const std::string name_;
  int descriptor_ = -1;
  std::string final_path_;      // Empty unless a file is being replaced.
  std::string temporary_path_;  // Empty while the new file has no name.
  std::string buffer_;
  absl::Status status_;
};

}  // namespace racecheck::cli
