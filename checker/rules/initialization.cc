#include "checker/rules/initialization.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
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
    for (size_t i = facts_.size(); i-- > 0;) {
      const auto& [region, cover] = facts_[i];
      if (!PlainlyContains(region, footprint.region) || !order.Covers(cover)) continue;
      footprint.initialized_by = cover.size() == 1 ? cover.front() : order.stamp();
      return true;
    }
    return false;
  }

  void AddWrite(const Footprint& write, Order& order) {
    if (IsKnown(write, order)) return;
    if (facts_.empty()) {
      facts_.push_back({write.region, {order.stamp()}});
    } else {
      Writes().FindOrAdd(write.region).ops.AddCurrent(order);
    }
    write.initialized_by = order.stamp();
  }

  size_t size() const { return writes_ ? writes_->cells().size() : 0; }
  bool HasGrownBy(size_t writes) const { return size() >= 2 * size_when_joined_ + writes; }

  // Any one retired op can speak for all, as each precedes whatever will ask.
  void JoinRetiredWrites(const Floor& floor, const Order& order) {
    RegionIndex<Write> left;
    std::vector<Region> retired;
    Stamp retired_op;
    for (const std::unique_ptr<Write>& write : Writes().cells()) {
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
    *writes_ = std::move(left);
    size_when_joined_ = size();
  }

  // A byte of `read` that nothing before the current op wrote. If that takes many lookups, `quick`
  // gives up and finds none.
  ByteSearch FindUnwritten(const Region& read, Order& order, OverlapCache& overlaps, bool quick,
                           uint64_t& work) {
    const RegionIndex<Write>& writes = Writes();
    Evidence evidence;
    const Address end = read.end();
    for (const Fact& fact : facts_) {
      if (fact.region.start >= end || fact.region.end() <= read.start) continue;
      if (!order.Covers(fact.cover)) continue;
      evidence.regions.push_back(fact.region);
      for (const Stamp op : fact.cover) order.Extend(evidence.cover, op);
    }
    const auto search = [&] {
      work += evidence.regions.size();
      return FindUncoveredByte({&read, 1}, evidence.regions);
    };
    ByteSearch unwritten = search();
    for (int i = 0; i < kSingleLookups && unwritten.outcome == ByteSearch::Outcome::kFound; ++i) {
      if (!Gather(writes, {Region::Range(unwritten.byte, unwritten.byte + 1), overlaps}, order,
                  evidence))
        return unwritten;
      unwritten = search();
    }
    if (unwritten.outcome != ByteSearch::Outcome::kNone) {
      if (quick) return {};
      Gather(writes, {read, overlaps}, order, evidence);
      unwritten = search();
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

  // Most blocks of an allocator are written once and whole, so the first write is at first only a
  // fact. It must be indexed before any fact is dropped.
  RegionIndex<Write>& Writes() {
    if (writes_) return *writes_;
    writes_ = std::make_unique<RegionIndex<Write>>();
    for (const Fact& first : facts_)
      writes_->FindOrAdd(first.region).ops.Reset(first.cover.front());
    return *writes_;
  }

  // Adds the preceding writes that overlap the query, and says whether there were any.
  static bool Gather(const RegionIndex<Write>& writes, const RegionQuery& query, Order& order,
                     Evidence& evidence) {
    const size_t before = evidence.regions.size();
    writes.ForEachOverlap(query, [&](const Write& write) {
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
    const auto is_within = [&](const Fact& old) {
      return PlainlyContains(learned.region, old.region);
    };
    facts_.erase(std::remove_if(facts_.begin(), facts_.end(), is_within), facts_.end());
    if (facts_.size() == kMaxFacts) facts_.erase(facts_.begin());
    facts_.push_back(std::move(learned));
  }

  absl::InlinedVector<Fact, 1> facts_;
  std::unique_ptr<RegionIndex<Write>> writes_;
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
  const ByteSearch unwritten =
      written.FindUnwritten(read.region, order, overlaps_, only_counting, work_);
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
