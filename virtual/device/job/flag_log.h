// Tells a launch which write of which other launch its flag has its value from, in any process.
//
// Only strong accesses of kernels and the writes of small_writes.h are logged. Any other write
// shows as a value that does not match, and starts the flag's history afresh.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ptx/execute/device.h"
#include "virtual/device/job/board.h"

namespace racecheck::virtual_gpu {

// A number for the stream that the log so names, if its work runs in order. Otherwise 0.
std::uint64_t OrderedStream(std::optional<std::uint64_t> handle);

// One launch's use of it. The calls are those of execute::Device.
class FlagLog {
 public:
  // Work that has one `stream` runs in order. It is 0 if that is not known.
  FlagLog(std::uint32_t device, std::uint64_t stream);

  void Lock();
  // It does nothing unless it holds the lock.
  void Unlock();

  std::uint64_t NoteWrite(std::uint64_t address, std::uint64_t before,
                          const execute::FlagWrite& write);
  std::vector<execute::FlagWrite> HistoryOf(std::uint64_t address) const;
  void Forget(std::uint64_t address) const;

  // 0 unless it has written a flag.
  std::uint64_t first_serial() const { return first_serial_; }
  // That of all its writes that are no strong accesses.
  std::uint64_t serial_of_whole() const { return first_serial_ + execute::kMostFlagWrites - 1; }

 private:
  const std::uint16_t device_;
  const std::uint32_t stream_;
  std::uint64_t first_serial_ = 0;
  std::uint64_t writes_ = 0;
  bool holds_lock_ = false;
};

}  // namespace racecheck::virtual_gpu
