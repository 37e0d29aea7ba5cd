// The accesses that a later one could still race with.
//
// A cell is one distinct region, and holds a group per accessor. A group keeps only its latest ops:
// whatever races with a dropped one races with the one that replaced it, at the same site.
//
// A write takes the groups that it follows off its cell's frontier. Whatever races with those also
// races with the write, so they are looked at only when something on the frontier is unordered. In
// a trace with no races an access therefore costs O(1) for its own cell and for each that overlaps
// it. Cells that overlap many others search the index instead, and skip each
// subtree whose ops are all known to precede.
//
// Host accesses do not race with each other, and are often unordered. So they pass over each other
// on the frontier, take only each other off it, and have summaries of their own.
//
//   op  site   access of [0, 64)  follows  the cell's frontier afterwards
//   1   fill   write                       fill
//   2   use    read               1        fill, use
//   3   clear  write              2        clear
//   4   peek   read               1        clear, peek
//
// Op 4 finds op 3 unordered on the frontier, and only then looks at all three groups. It races with
// `clear`, follows `fill`, and does not conflict with `use`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "checker/job/task.h"
#include "checker/job/watermarks.h"
#include "checker/options.h"
#include "checker/order/order.h"
#include "geometry/overlap_cache.h"

namespace racecheck::checker {

// An earlier access that conflicts with the current one and does not precede it.
struct Conflict {
  Accessor accessor;
  Stamp op;
  const geometry::Region& region;
  geometry::ByteSearch shared;
};

class ConflictListener {
 public:
  virtual ~ConflictListener() = default;

  // Called at least once for each accessor that races with the access.
  virtual void OnConflict(const MemoryAccess& access, const Conflict& conflict) = 0;
  // Whether more conflicts of the access with this accessor would be of no interest.
  virtual bool HasEnough(const MemoryAccess& access, Accessor accessor) const = 0;
  // Whether that op and the current one are phases of one kernel, which never conflict.
  virtual bool IsSibling(Stamp /*op*/) const { return false; }
  // If so, an access that races is told of only one accessor that it races with.
  virtual bool WantsOnlyOne() const { return false; }
};

class ShadowCells;

class Shadow {
 public:
  explicit Shadow(const Tuning& tuning);
  ~Shadow();

  // Both are about the order's current op, and Record comes after a Check of the same accesses.
  void Check(const MemoryAccesses& accesses, Order& order, ConflictListener& listener);
  void Record(const MemoryAccesses& accesses, Order& order);

  // For a phase of a kernel, between those two. It cannot stand for the ops that it follows, since
  // its siblings may race with them and never with it. So they are kept aside.
  void KeepForSiblings(const MemoryAccesses& accesses, Order& order,
                       const ConflictListener& listener);

  // See Observer::Prefetch.
  void Prefetch(SpaceId space, geometry::Address start, const trace::Access& access,
                const Order& order);
  static void Prefetch(const MemoryAccess& access);

  void Retire(const Order& order, const Watermarks& watermarks);
  size_t size() const;
  // Cells and entries of the index looked at so far.
  uint64_t work() const { return work_; }
  uint64_t equations_solved() const { return overlaps_.solved(); }

 private:
  Tuning tuning_;
  geometry::OverlapCache overlaps_;
  uint64_t work_ = 0;
  std::unique_ptr<ShadowCells> cells_;
  uint64_t generation_;  // Of `cells_`. No other Shadow has had it.
  Time checked_ = kNoTime;
  bool follows_frontiers_ = false;  // Whether the op is known to follow those of its own cells.
};

}  // namespace racecheck::checker
