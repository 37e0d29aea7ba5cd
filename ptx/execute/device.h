// What a launch needs of the device that it runs on. Addresses are this process's own.
#pragma once

#include <cstdint>

#include "geometry/range_map.h"

namespace racecheck::execute {

using geometry::Range;

// A stretch of addresses that are all alike.
struct Extent {
  Range bytes;
  Range allocation;  // Empty between allocations.
  bool is_known = true;
  bool is_on_host = false;  // The host can use it too, and may be watched doing so.
};

// A launch may call these from several threads at once.
class Device {
 public:
  virtual ~Device() = default;

  virtual Extent ExtentAt(uint64_t address) = 0;
  // Lets the launch use an allocation on the host, until Launch::Resume returns.
  virtual void Open(Range /*allocation*/) {}
  // Reads up to eight bytes of such an allocation without opening it.
  virtual uint64_t Peek(uint64_t address, uint32_t size) = 0;
  // As cudaGraphSetConditional.
  virtual void SetCondition(uint64_t /*handle*/, uint32_t /*value*/) {}
  // Called every few milliseconds of a long launch.
  virtual void NoteProgress() {}
};

}  // namespace racecheck::execute
