// Which addresses work may use as it runs, and which bytes are unknown because the work that would
// have computed them was skipped. It changes as work runs, and not as it is enqueued.
//
// All of it is thread-safe, and needs no lock of the stand-in's.
#pragma once

#include <atomic>
#include <mutex>

#include "capture/log/work_records.h"
#include "geometry/range_map.h"
#include "ptx/execute/device.h"

namespace racecheck::virtual_gpu {

using geometry::Range;

class MemoryMap {
 public:
  struct Block {
    Range bytes;
    bool is_on_host = false;
    bool is_mapping = false;  // It may have aliases, and neighbours that a pointer runs into.
  };

  void Add(const Block& block);
  void Remove(Range bytes);

  execute::Extent ExtentAt(std::uint64_t address) const;
  bool IsLive(Range bytes) const;
  // From the lowest live address to the highest.
  Range LiveHull() const;
  bool IsKnown(Range bytes) const;
  bool has_unknown_bytes() const { return has_unknown_bytes_; }

  // The count grows whenever an address may have come to mean other pages.
  void NoteRemapping() { ++remappings_; }
  std::uint64_t remappings() const { return remappings_; }

  void MarkKnown(Range bytes);
  void MarkUnknown(Range bytes);
  // All that work can reach from this value, if it is a pointer.
  void MarkUnknownAround(std::uint64_t pointer);

  // For one that has been made.
  void Follow(const log::Copy& copy);
  void Follow(const log::Fill& fill);

 private:
  // It needs the lock.
  void MarkLiveUnknown(Range bytes);

  mutable std::mutex mutex_;
  geometry::RangeMap<Block> live_;
  geometry::RangeMap<bool> unknown_;
  std::atomic<bool> has_unknown_bytes_ = false;  // It never goes back.
  std::atomic<std::uint64_t> remappings_ = 0;
};

MemoryMap& TheMemoryMap();

}  // namespace racecheck::virtual_gpu
