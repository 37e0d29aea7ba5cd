#include "checker/rules/written.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "checker/memory/region_index.h"
#include "checker/order/stamp_sets.h"
#include "geometry/coalesce.h"
#include "geometry/coverage.h"
#include "geometry/plain.h"

namespace racecheck::checker {
namespace {

using geometry::Address;
using geometry::ByteSearch;
using geometry::Region;

using Outcome = ByteSearch::Outcome;

// How many facts on each side of a region's start are looked at.
constexpr int kNearFacts = 4;

struct Write : TreeCell {
  EarliestOps ops;
};

struct Fact {
  Region region;
  UpperBound bound;
};

// By start address. They only save work, so any may be missed or dropped.
class Facts {
 public:
  using Map = std::multimap<Address, Fact>;

  std::pair<Map::const_iterator, Map::const_iterator> Near(Address start) const {
    auto first = facts_.upper_bound(start);
    auto last = first;
    for (int i = 0; i < kNearFacts && first != facts_.begin(); ++i) --first;
    for (int i = 0; i < kNearFacts && last != facts_.end(); ++i) ++last;
    return {first, last};
  }

  void Learn(Fact learned, size_t most) {
    const Address start = learned.region.start;
    for (auto [old, last] = Near(start); old != last;) {
      old = geometry::PlainlyContains(learned.region, old->second.region) ? facts_.erase(old)
                                                                          : std::next(old);
    }
    if (facts_.size() > most) facts_.clear();
    facts_.emplace(start, std::move(learned));
  }

 private:
  Map facts_;
};

// Looks for the lowest byte of a read that the regions it is given leave out.
class GapSearch {
 public:
  GapSearch(const Region& read, Order& order, Written::Common& common)
      : within_{read, Region::Range(read.start, read.end())}, order_(order), common_(common) {}

  void Add(const Region& region, const UpperBound& bound) {
    if (region.start >= rest().end() || region.end() <= rest().start) return;
    if (!order_.Covers(bound)) return;
    regions_.push_back(region);
    ++added_;
    for (const Stamp op : bound) order_.Extend(bound_, op);
  }

  // Goes from gap to gap for as long as that is cheaper than taking every write would be. Nothing
  // if a quick search gives up.
  std::optional<ByteSearch> Run(const RegionIndex<Write>& writes, Written::Effort effort) {
    const bool is_quick = effort == Written::Effort::kQuick;
    const uint64_t most_work = common_.work + (is_quick ? 0 : writes.cells().size());
    ByteSearch gap = FindGap();
    Address width = 1;
    for (uint32_t i = 0; gap.outcome == Outcome::kFound &&
                         (i < common_.tuning.min_gap_lookups || common_.work < most_work);
         ++i) {
      const Address from = gap.byte;
      SkipTo(from);
      const Address longest_run = Gather(writes, Region::Range(from, from + width));
      gap = FindGap();
      if (gap.outcome != Outcome::kFound || gap.byte < from + width) {
        if (gap.outcome != Outcome::kUndecided) return gap;
        break;
      }
      // Writes that lie side by side are taken ever more at a time.
      const Address step = gap.byte - from;
      width = step <= width + longest_run ? std::min(2 * step, rest().end() - gap.byte) : 1;
    }
    if (gap.outcome == Outcome::kNone) return gap;
    if (is_quick) return std::nullopt;
    Gather(writes, within_.front());
    return FindGap();
  }

  bool took_several() const { return added_ > 1; }
  UpperBound& bound() { return bound_; }

 private:
  // The addresses that are not yet known to be written.
  Region& rest() { return within_.back(); }

  void SkipTo(Address address) {
    rest() = Region::Range(address, rest().end());
    std::erase_if(regions_, [&](const Region& region) { return region.end() <= address; });
  }

  ByteSearch FindGap() {
    common_.work += 1 + regions_.size();
    const bool has_skipped = rest().start != within_.front().start;
    return geometry::FindUncoveredByte({within_.data(), has_skipped ? size_t{2} : size_t{1}},
                                       regions_);
  }

  // Adds the preceding writes that overlap `region`, and returns the longest run among them.
  Address Gather(const RegionIndex<Write>& writes, const Region& region) {
    Address longest_run = 0;
    writes.ForEachOverlap({region, common_.overlaps}, [&](const Write& write) {
      if (const std::optional<Stamp> op = write.ops.FindPreceding(order_)) {
        Add(write.region, {*op});
        longest_run = std::max(longest_run, write.region.run_bytes);
      }
      return true;
    });
    return longest_run;
  }

  std::array<Region, 2> within_;
  Order& order_;
  Written::Common& common_;
  std::vector<Region> regions_;
  size_t added_ = 0;
  UpperBound bound_;  // Stands for the ops behind all that were added.
};

// So that the access's next use needs no search.
void NoteInitialized(const MemoryAccess& access, const UpperBound& bound, const Order& order) {
  access.cache.initialized_by = bound.size() == 1 ? bound.front() : order.stamp();
}

}  // namespace

struct Written::Later {
  RegionIndex<Write> writes;
  Facts facts;
  size_t size_when_joined = 0;
};

Written::Written() = default;
Written::~Written() = default;

size_t Written::size() const { return later_ ? later_->writes.cells().size() : 0; }

Written::Later& Written::later(const Tuning& tuning) {
  if (!later_) later_ = std::make_unique<Later>(Later{RegionIndex<Write>(tuning)});
  return *later_;
}

bool Written::IsKnown(const MemoryAccess& access, Order& order) const {
  if (first_op_.time == kNoTime) return false;
  if (geometry::PlainlyContains(first_region_, access.region) && order.Covers(first_op_)) {
    access.cache.initialized_by = first_op_;
    return true;
  }
  if (!later_) return false;
  for (auto [near, last] = later_->facts.Near(access.region.start); near != last; ++near) {
    const auto& [region, bound] = near->second;
    if (!geometry::PlainlyContains(region, access.region) || !order.Covers(bound)) continue;
    NoteInitialized(access, bound, order);
    return true;
  }
  return false;
}

void Written::AddWrite(const MemoryAccess& write, Order& order, const Common& common) {
  if (IsKnown(write, order)) return;
  if (first_op_.time == kNoTime) {
    first_region_ = write.region;
    first_op_ = order.stamp();
  } else {
    later(common.tuning).writes.FindOrAdd(write.region).ops.AddCurrent(order);
  }
  write.cache.initialized_by = order.stamp();
}

ByteSearch Written::FindUnwritten(const MemoryAccess& read, Order& order, Common& common,
                                  Effort effort) {
  if (IsKnown(read, order)) return {};
  auto& [writes, facts, size_when_joined] = later(common.tuning);
  GapSearch search(read.region, order, common);
  if (first_op_.time != kNoTime) search.Add(first_region_, {first_op_});
  for (auto [near, last] = facts.Near(read.region.start); near != last; ++near) {
    search.Add(near->second.region, near->second.bound);
  }
  const std::optional<ByteSearch> gap = search.Run(writes, effort);
  if (!gap || gap->outcome != Outcome::kNone) return gap.value_or(ByteSearch());
  NoteInitialized(read, search.bound(), order);
  if (search.took_several()) {
    facts.Learn({read.region, std::move(search.bound())}, size() + common.tuning.join_after_writes);
  }
  return {};
}

// Any one retired op can speak for all, as each precedes whatever will ask.
void Written::JoinIfGrown(const Watermark& watermark, const Order& order, const Tuning& tuning) {
  if (!later_ || size() < 2 * later_->size_when_joined + tuning.join_after_writes) return;
  RegionIndex<Write>& writes = later_->writes;
  std::vector<Region> retired;
  Stamp retired_op;
  for (std::unique_ptr<Write>& taken : writes.TakeCells()) {
    const std::unique_ptr<Write> write = std::move(taken);
    if (const std::optional<Stamp> op = write->ops.FindWithin(watermark, order)) {
      retired.push_back(write->region);
      retired_op = *op;
    } else {
      writes.FindOrAdd(write->region).ops = std::move(write->ops);
    }
  }
  for (const Region& region : geometry::Coalesce(std::move(retired))) {
    writes.FindOrAdd(region).ops.Reset(retired_op);
  }
  later_->size_when_joined = size();
}

}  // namespace racecheck::checker
