#include "checker/rules/initialization.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "checker/geometry/coalesce.h"
#include "checker/geometry/coverage.h"
#include "checker/memory/region_index.h"

namespace racecheck::checker {
namespace {

constexpr size_t kMaxFacts = 64;
// A read that adds a few rows to a known region looks up just those, not all that it overlaps.
constexpr int kSingleLookups = 4;

class Written : public Buffer::State {
 public:
  static constexpr Buffer::Topic kTopic = Buffer::Topic::kInitialization;

  // Leaves a note in the footprint, so that its next use needs no search.
  bool IsKnown(const Footprint& footprint, Order& order) const {
    const auto fact = std::find_if(facts_.rbegin(), facts_.rend(), [&](const Fact& each) {
      return PlainlyContains(each.region, footprint.region) && order.Covers(each.cover);
    });
    if (fact == facts_.rend()) return false;
    footprint.initialized_by = fact->cover.size() == 1 ? fact->cover.front() : order.stamp();
    return true;
  }

  void AddWrite(const Footprint& write, Order& order) {
    if (IsKnown(write, order)) return;
    writes_.FindOrAdd(write.region).ops.AddCurrent(order);
    if (facts_.empty()) facts_.push_back({write.region, {order.stamp()}});
    write.initialized_by = order.stamp();
  }

  size_t size() const { return writes_.cells().size(); }
  bool HasGrownBy(size_t writes) const { return size() >= 2 * size_when_joined_ + writes; }

  // Any one retired op can speak for all, as each precedes whatever will ask.
  void JoinRetiredWrites(const Floor& floor, const Order& order) {
    RegionIndex<Write> left;
    std::vector<Region> retired;
    Stamp retired_op;
    for (const std::unique_ptr<Write>& write : writes_.cells()) {
      if (const std::optional<Stamp> op = write->ops.FindWithin(floor, order)) {
        retired.push_back(write->region);
        retired_op = *op;
      } else {
        left.FindOrAdd(write->region).ops = std::move(write->ops);
      }
    }
    for (const Region& region : Coalesce(std::move(retired))) {
      left.FindOrAdd(region).ops.Reset(retired_op);
    }
    writes_ = std::move(left);
    size_when_joined_ = size();
  }

  // A byte of `read` that nothing before the current op wrote. If that takes many lookups, `quick`
  // gives up and finds none.
  ByteSearch FindUnwritten(const Region& read, Order& order, OverlapCache& overlaps, bool quick) {
    Evidence evidence;
    const Address end = read.end();
    for (const Fact& fact : facts_) {
      if (fact.region.start >= end || fact.region.end() <= read.start) continue;
      if (!order.Covers(fact.cover)) continue;
      evidence.regions.push_back(fact.region);
      for (const Stamp op : fact.cover) order.Extend(evidence.cover, op);
    }
    ByteSearch unwritten = FindUncoveredByte({&read, 1}, evidence.regions);
    for (int i = 0; i < kSingleLookups && unwritten.outcome == ByteSearch::Outcome::kFound; ++i) {
      if (!Gather({Region::Range(unwritten.byte, unwritten.byte + 1), overlaps}, order, evidence))
        return unwritten;
      unwritten = FindUncoveredByte({&read, 1}, evidence.regions);
    }
    if (unwritten.outcome != ByteSearch::Outcome::kNone) {
      if (quick) return {};
      Gather({read, overlaps}, order, evidence);
      unwritten = FindUncoveredByte({&read, 1}, evidence.regions);
    }
    if (unwritten.outcome == ByteSearch::Outcome::kNone) Learn({read, std::move(evidence.cover)});
    return unwritten;
  }

 private:
  struct Fact {
    Region region;
    Cover cover;
  };
  struct Write : TreeCell {
    EarliestOps ops;
  };
  struct Evidence {
    std::vector<Region> regions;
    Cover cover;
  };

  // Adds the preceding writes that overlap the query, and says whether there were any.
  bool Gather(const RegionQuery& query, Order& order, Evidence& evidence) const {
    const size_t before = evidence.regions.size();
    writes_.ForEachOverlap(query, [&](const Write& write) {
      if (const std::optional<Stamp> op = write.ops.FindPreceding(order)) {
        evidence.regions.push_back(write.region);
        order.Extend(evidence.cover, *op);
      }
      return true;
    });
    return evidence.regions.size() > before;
  }

  // Facts only save work, so any may be dropped.
  void Learn(Fact learned) {
    std::erase_if(facts_,
                  [&](const Fact& old) { return PlainlyContains(learned.region, old.region); });
    if (facts_.size() == kMaxFacts) facts_.erase(facts_.begin());
    facts_.push_back(std::move(learned));
  }

  std::vector<Fact> facts_;
  RegionIndex<Write> writes_;
  size_t size_when_joined_ = 0;
};

inline bool NeedsNoLook(const Footprint& footprint, const Order& order) {
  const Stamp op = footprint.initialized_by;
  return !footprint.may_be_uninitialized || (op.time != 0 && order.PlainlyCovers(op));
}

}  // namespace

void InitializationRule::Observe(const Task& task, Order& order) {
  // The launch that checked the graph precedes this one, and made the same reads and writes.
  if (task.folded) return;
  // Reads come first, since an op's own writes do not precede them.
  for (const Footprint& read : task.footprints) {
    if (!read.user.writes() && !read.user.approximate && !NeedsNoLook(read, order))
      CheckRead(task, read, order);
  }
  for (const Footprint& write : task.footprints) {
    if (write.user.writes() && !NeedsNoLook(write, order)) AddWrite(write, order);
  }
  if (task.opaque) opaque_ops_.AddCurrent(order);
}

void InitializationRule::AddWrite(const Footprint& write, Order& order) {
  auto& written = write.buffer->Get<Written>();
  written.AddWrite(write, order);
  peak_size_ = std::max(peak_size_, written.size());
  if (floors_ != nullptr && written.HasGrownBy(join_after_)) {
    written.JoinRetiredWrites(floors_->Of(write.space), order);
  }
}

void InitializationRule::CheckRead(const Task& task, const Footprint& read, Order& order) {
  auto& written = read.buffer->Get<Written>();
  if (written.IsKnown(read, order)) return;
  const FindingKey key(Kind::kUninitializedRead, read.user.site);
  const Finding* known = findings_.Find(key);
  const bool only_counting = known != nullptr && known->severity == Severity::kError;
  const ByteSearch unwritten = written.FindUnwritten(read.region, order, overlaps_, only_counting);
  if (unwritten.outcome == ByteSearch::Outcome::kNone) return;

  const bool found = unwritten.outcome == ByteSearch::Outcome::kFound;
  const Doubt doubt = !found                             ? Doubt::kUndecided
                      : opaque_ops_.FindPreceding(order) ? Doubt::kOpaqueWriter
                                                         : Doubt::kNone;
  if (Witness* witness = findings_.Add(key, SeverityOf(doubt), order.time())) {
    witness->parties = {PartyOf(task, order.time(), read)};
    witness->doubt = doubt;
    if (found) witness->byte = unwritten.byte;
  }
}

}  // namespace racecheck::checker
