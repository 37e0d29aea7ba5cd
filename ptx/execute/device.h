// What a launch needs of the device that it runs on. Addresses are this process's own.
#pragma once

#include <cstdint>
#include <vector>

#include "geometry/range_map.h"
#include "ptx/execute/outcome.h"

namespace racecheck::execute {

using geometry::Range;

// A stretch of addresses that are all alike.
struct Extent {
  Range bytes;
  Range allocation;  // Empty between allocations.
  bool is_known = true;
  bool is_on_host = false;  // The host can use it too, and may be watched doing so.
  bool is_mapping = false;  // A pointer into another mapping may run into it.
};

// A launch's writes of flags have serials from a multiple of this on.
inline constexpr uint64_t kMostFlagWrites = 1 << 16;

// One value that a flag has had.
struct FlagWrite {
  // Where it was written, as seen by the launch that asks.
  enum class Origin : uint8_t { kSameStream, kSameDevice, kOtherDevice };

  enum class Writer : uint8_t {
    kStrongAccess,
    kTransfer,  // A copy or a fill.
    kStreamValue,
    kPlainStore,
  };

  uint64_t value = 0;
  uint64_t serial = 0;  // 0 if the writer is not known.
  bool is_update = false;
  Origin origin = Origin::kSameStream;
  Writer writer = Writer::kStrongAccess;
  // For any other writer: it touches other bytes too, and may do so afterwards.
  bool is_part = false;
};

// A flag's last few values as a read of `size` bytes sees them, given that it has read `value`.
std::vector<FlagWrite> HistoryAsRead(std::vector<FlagWrite> history, uint64_t value, uint32_t size);

// Of a flag's history up to the value that a read is credited with, the strong writes that the read
// follows and its stream does not. The last of each launch carries what its earlier updates have
// published.
std::vector<FlagWrite> WritesToFollow(const std::vector<FlagWrite>& history);

// How a wait follows a write that is no strong access. Such work has no phases: it is reached when
// it starts, and publishes when it ends.
std::vector<Wait> WaitsForWholeWork(const FlagWrite& write);

// A launch may call these from several threads at once.
class Device {
 public:
  virtual ~Device() = default;

  virtual Extent ExtentAt(uint64_t address) = 0;
  // Lets the launch use an allocation on the host, until Launch::Resume returns.
  virtual void Open(Range /*allocation*/) {}
  // It comes before the launch's first write to any of these bytes, and may come again.
  virtual void WillWrite(Range /*bytes*/) {}
  // Reads up to eight bytes of such an allocation without opening it.
  virtual uint64_t Peek(uint64_t address, uint32_t size) = 0;
  // As cudaGraphSetConditional.
  virtual void SetCondition(uint64_t /*handle*/, uint32_t /*value*/) {}
  // While it holds this lock, no other launch of the job makes a strong access. The next two need
  // it.
  virtual void LockFlags() {}
  virtual void UnlockFlags() {}
  // Takes the value and whether it is an update, and returns the write's serial.
  virtual uint64_t NoteFlagWrite(uint64_t /*address*/, uint64_t /*before*/,
                                 const FlagWrite& /*write*/) {
    return 0;
  }
  // Its last few values, the oldest first. Other kinds of write may have come since.
  virtual std::vector<FlagWrite> HistoryOf(uint64_t /*address*/) { return {}; }
  // Called every few milliseconds of a long launch.
  virtual void NoteProgress() {}
};

}  // namespace racecheck::execute
