// A file that only this process is writing. An advisory lock keeps a second recorder from
// emptying it, and the child of a fork closes its copy at once: otherwise the child would hold the
// lock, or keep a pipe's reader waiting, after its parent has gone.
#pragma once

#include <string>
#include <system_error>

namespace racecheck::capture {

class TraceFile {
 public:
  TraceFile() = default;
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;
  ~TraceFile() { (void)Close(); }

  // Creates or empties the file. Gives std::errc::operation_would_block, and leaves the file as it
  // is, if another recorder has it.
  std::error_code Open(const std::string& path);

  // A network file system may report a full disk only here.
  std::error_code Close();

  int descriptor() const { return descriptor_; }

 private:
  int descriptor_ = -1;
};

}  // namespace racecheck::capture
