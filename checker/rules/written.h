// Which bytes of one uninitialized buffer have been written, and by what.
//
// It keeps the earliest writes of each distinct region, and in front of them facts, each of which
// says that a region is written for whatever follows certain ops. Most accesses fall within a fact.
// A read that has outgrown one looks up only the writes in its gaps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "checker/job/buffer.h"
#include "checker/job/memory_access.h"
#include "checker/options.h"
#include "checker/order/order.h"
#include "geometry/overlap_cache.h"

namespace racecheck::checker {

class Written : public Buffer::State {
 public:
  static constexpr Buffer::Topic kTopic = Buffer::Topic::kInitialization;

  // What the buffers of a reading share.
  struct Common {
    Tuning tuning;
    geometry::OverlapCache overlaps;
    uint64_t work = 0;  // Regions weighed as evidence.
  };
  enum class Effort : bool { kQuick, kFull };

  Written();
  ~Written() override;

  void AddWrite(const MemoryAccess& write, Order& order, const Common& common);
  // A byte of `read` that nothing before the current op wrote. A quick search finds none if that
  // takes many lookups.
  geometry::ByteSearch FindUnwritten(const MemoryAccess& read, Order& order, Common& common,
                                     Effort effort);
  // Once the writes have doubled, joins those within `watermark`, so that a cache which is filled
  // row by row keeps few.
  void JoinIfGrown(const Watermark& watermark, const Order& order, const Tuning& tuning);

  // Distinct regions, beside that of the first write.
  size_t size() const;

 private:
  struct Later;

  bool IsKnown(const MemoryAccess& access, Order& order) const;
  Later& later(const Tuning& tuning);

  // Most blocks of an allocator are written once and whole, and need no more than these two.
  geometry::Region first_region_;
  Stamp first_op_;
  std::unique_ptr<Later> later_;
};

}  // namespace racecheck::checker
