// stale-read. Nothing is kept for a space until a write there has a tag.
//
// The writes of one region form chains, each write preceding the next, so the latest that an op
// follows is a binary search away even when later ones race with it. A write lists the tagged
// writes of other regions and chains that it follows, since that cannot be asked afterwards.
//
// Bytes that a later write has overwritten matter only to a read that races with the later one.
// Where there is no such read they can be dropped, and a byte then has about one write.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>

#include "checker/job/watermarks.h"
#include "checker/options.h"
#include "checker/order/order.h"
#include "checker/rules/finding.h"
#include "geometry/overlap_cache.h"

namespace racecheck::checker {

class StalenessRule {
 public:
  enum class Overwritten : bool { kDrop, kKeep };

  StalenessRule(const Tuning& tuning, Findings& findings, Overwritten overwritten);
  ~StalenessRule();

  void Observe(const Task& task, Order& order);
  void Retire(const Order& order, const Watermarks& watermarks);
  // Until it is, only tasks with a tag need be observed.
  bool has_seen_tags() const { return !spaces_.empty(); }
  size_t size() const { return size_; }
  // Entries of the index looked at so far.
  uint64_t work() const { return work_; }

 private:
  struct Space;

  bool IsClearOfTags(const MemoryAccess& write);
  void CheckRead(const Task& task, const MemoryAccess& read, Order& order);
  void AddWrite(const MemoryAccess& access, Order& order);

  Tuning tuning_;
  Findings& findings_;
  Overwritten overwritten_;
  geometry::OverlapCache overlaps_;
  std::map<uint64_t, std::unique_ptr<Space>> spaces_;
  size_t size_ = 0;
  uint64_t regions_added_ = 0;
  uint64_t work_ = 0;
};

}  // namespace racecheck::checker
