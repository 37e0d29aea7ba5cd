// What a shadow keeps of one access.
#pragma once

#include <cstdint>

#include "ptx/execute/races/knowledge.h"

namespace racecheck::execute {

// An entry of a list.
struct Accessor {
  // How far away another access may be, and yet be atomic with it. kVolatile is that of a volatile
  // store and of a load of volatile data. It is as kDevice, but those two race with each other.
  enum Reach : uint8_t { kWeak, kBlock, kCluster, kVolatile, kDevice };
  static constexpr uint32_t kAnyBlock = UINT32_MAX;  // Of a blurred entry, and of a group.
  static constexpr uint8_t kOneLane = 31;

  bool operator==(const Accessor&) const = default;
  bool is_async() const { return slot > kSlotOfAllWarps; }
  bool IsIn(const Clock& clock) const { return Covers(clock, block, slot, epoch); }

  Time time = 0;
  Epoch epoch = 0;
  uint32_t block = 0;
  uint32_t op = 0;  // In Program::ops.
  uint32_t next = 0;
  // Of a store: the list of its cell's readers before it, or else of its writers.
  uint32_t past = 0;
  uint16_t slot = 0;
  uint8_t warp = 0;
  AccessKind::Mode mode = AccessKind::Mode::kRead;
  Reach reach = kWeak;
  Reach least_reach = kWeak;  // In the list from here on.
  bool has_passed_old_value : 1 = false;
  // A strong read that is all that orders a write before what follows.
  bool is_witness : 1 = false;
  bool is_repeat : 1 = false;  // A store of the value that the next one has stored.
  bool is_vague : 1 = false;   // It is blurred, though a flag may have published it.
  // See groups.h. Its epoch then picks its members, unless it is vague and has lost them.
  bool is_group : 1 = false;
  // If its lanes' bytes follow each other, each has 2^lane_shift of them.
  uint8_t lane_shift = kOneLane;
};
static_assert(sizeof(Accessor) == 40);

// The index of a list's head, and below that its lane at the cell's first byte.
using Stamp = uint32_t;

inline constexpr uint32_t kBitsOfALane = 5;
constexpr uint32_t ListOf(Stamp stamp) { return stamp >> kBitsOfALane; }
constexpr int FirstLaneOf(Stamp stamp) { return static_cast<int>(stamp % (1 << kBitsOfALane)); }
constexpr Stamp StampOf(uint32_t list, uint32_t lane) { return list << kBitsOfALane | lane; }

}  // namespace racecheck::execute
