#include "checker/rules/staleness.h"

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "checker/memory/region_index.h"
#include "geometry/coverage.h"
#include "geometry/plain.h"

namespace racecheck::checker {
namespace {

struct Write {
  Stamp op;
  Accessor accessor;
  uint64_t tag = 0;
  absl::InlinedVector<Time, 2> follows;  // Sorted.
  std::shared_ptr<const geometry::Region>
      whole;  // If its cell is only what later writes have left of it.
};

using Chain = std::vector<Write>;

constexpr uint64_t kUntagged = kMixedLabels - 1;

uint64_t LabelOf(uint64_t tag) {
  if (tag >= kUntagged) return kMixedLabels;
  return tag == 0 ? kUntagged : tag;
}

// Its label is that of its writes' tag.
struct Cell : TreeCell {
  void Relabel() {
    uint64_t mixed = kNoLabel;
    for (const Chain& chain : chains) {
      for (const Write& write : chain) mixed = MixLabels(mixed, LabelOf(write.tag));
    }
    RegionTree::SetLabel(*this, mixed);
  }

  absl::InlinedVector<Chain, 1> chains;
};

struct Index : RegionIndex<Cell> {
  Index(const Tuning& tuning, geometry::OverlapCache& cache, uint64_t& steps)
      : RegionIndex(tuning), overlaps(&cache), work(&steps) {}

  template <class Skip, class Visit>
  void ForEach(const geometry::Region& region, Skip skip, Visit visit) const {
    const auto count_and_skip = [&](uint64_t label, TreeNode* child) {
      ++*work;
      return skip(label, child);
    };
    ForEachOverlap({region, *overlaps}, count_and_skip, [&](Cell& cell) {
      visit(cell);
      return true;
    });
  }

  geometry::OverlapCache* overlaps;
  uint64_t* work;
};

struct Seen {
  const Write* write = nullptr;
  const geometry::Region* region = nullptr;
};

// The last write of the chain for which `precedes` holds, if any.
template <class Precedes>
const Write* LatestWrite(const Chain& chain, Precedes precedes) {
  if (chain.empty()) return nullptr;
  const auto end =
      precedes(chain.back()) ? chain.end() : std::ranges::partition_point(chain, precedes);
  return end == chain.begin() ? nullptr : &*(end - 1);
}

// That of each overlapping chain, except beneath the labels that `skip` accepts.
template <class Skip, class Precedes>
std::vector<Seen> LatestWrites(const Index& index, const geometry::Region& region, Skip skip,
                               Precedes precedes) {
  std::vector<Seen> seen;
  const auto skip_label = [&](uint64_t label, TreeNode*) { return skip(label); };
  index.ForEach(region, skip_label, [&](const Cell& cell) {
    for (const Chain& chain : cell.chains) {
      if (const Write* write = LatestWrite(chain, precedes)) seen.push_back({write, &cell.region});
    }
  });
  return seen;
}

bool IsEmpty(uint64_t label) { return label == kNoLabel; }
bool HasNoTag(uint64_t label) { return IsEmpty(label) || label == kUntagged; }

// For the time of each suspect, the regions of the writes that follow it.
using Overwrites = absl::flat_hash_map<Time, std::vector<geometry::Region>>;

void CollectOverwrites(std::span<const Seen> writes, Overwrites& overwrites) {
  for (const auto [write, region] : writes) {
    if (write->follows.size() <= overwrites.size()) {
      for (const Time time : write->follows) {
        if (const auto found = overwrites.find(time); found != overwrites.end()) {
          found->second.push_back(*region);
        }
      }
    } else {
      for (auto& [time, regions] : overwrites) {
        if (std::ranges::binary_search(write->follows, time)) regions.push_back(*region);
      }
    }
  }
}

void AddChain(Index& index, const geometry::Region& region, Chain chain) {
  Cell& cell = index.FindOrAdd(region);
  for (const Write& write : chain) RegionTree::AddLabel(cell, LabelOf(write.tag));
  cell.chains.push_back(std::move(chain));
}

// Takes from each chain the writes for which `precedes` holds.
template <class Precedes>
absl::InlinedVector<Chain, 1> TakePreceding(Cell& cell, Precedes precedes) {
  absl::InlinedVector<Chain, 1> taken;
  for (Chain& chain : cell.chains) {
    const auto end = std::ranges::partition_point(chain, precedes);
    if (end == chain.end()) {
      taken.push_back(std::exchange(chain, {}));
    } else if (end != chain.begin()) {
      taken.emplace_back(chain.begin(), end);
      chain.erase(chain.begin(), end);
    }
  }
  cell.chains.erase(
      std::remove_if(cell.chains.begin(), cell.chains.end(), std::mem_fn(&Chain::empty)),
      cell.chains.end());
  cell.Relabel();
  return taken;
}

// Takes `region` out of the preceding writes, where that is simple, and keeps `size` up to date.
template <class Precedes>
void CutOut(Index& index, const geometry::Region& region, Precedes precedes, size_t& size) {
  absl::InlinedVector<Cell*, 4> overlapping;
  const auto is_empty = [](uint64_t label, TreeNode*) { return IsEmpty(label); };
  index.ForEach(region, is_empty, [&](Cell& cell) { overlapping.push_back(&cell); });
  for (Cell* cell : overlapping) {
    const auto left = geometry::PlainlySubtract(cell->region, region);
    if (!left) continue;
    for (Chain& chain : TakePreceding(*cell, precedes)) {
      size = size - chain.size() + left->size() * chain.size();
      for (Write& write : chain) {
        if (!left->empty() && !write.whole)
          write.whole = std::make_shared<geometry::Region>(cell->region);
      }
      for (const geometry::Region& piece : *left) AddChain(index, piece, chain);
    }
    // The write is about to fill its own cell again.
    if (cell->chains.empty() && cell->region != region) index.Hide(*cell);
  }
}

// Of the retired writes, a later op can see only the last of each chain, and only where no other
// retired write has overwritten it. Returns the times of the tagged writes that are left.
template <class Retired>
absl::flat_hash_set<Time> DropOverwritten(const Index& index, Retired retired) {
  absl::flat_hash_set<Time> tagged;
  for (const std::unique_ptr<Cell>& cell : index.cells()) {
    for (Chain& chain : cell->chains) {
      auto first = std::ranges::partition_point(chain, retired);
      if (first != chain.begin()) --first;
      if (first != chain.end() && first->tag != 0 && retired(*first)) {
        Overwrites overwrites = {{first->op.time, {}}};
        CollectOverwrites(LatestWrites(index, cell->region, IsEmpty, retired), overwrites);
        const geometry::ByteSearch left =
            geometry::FindUncoveredByte({&cell->region, 1}, overwrites.begin()->second);
        if (left.outcome == geometry::ByteSearch::Outcome::kNone) ++first;
      }
      chain.erase(chain.begin(), first);
      for (const Write& write : chain) {
        if (write.tag != 0) tagged.insert(write.op.time);
      }
    }
  }
  return tagged;
}

// Keeps the latest op of each slot. False if that would take too many, or `op` is on none.
bool Raise(UpperBound& bound, Stamp op) {
  constexpr size_t kMostSlots = 8;
  auto* const member = std::ranges::find(bound, op.slot, &Stamp::slot);
  if (!op.slotted() || (member == bound.end() && bound.size() == kMostSlots)) return false;
  if (member == bound.end()) {
    bound.push_back(op);
  } else {
    member->time = std::max(member->time, op.time);
  }
  return true;
}

// The last write of each chain beneath the node: their tags as a label, and a bound on their ops.
// Where overwritten writes are kept, the entries' own labels mix in every tag there ever was.
const TreeNode::Summary& LastWritesOf(TreeNode& node, uint64_t& work) {
  std::unique_ptr<TreeNode::Summary>& summary = node.summaries.front();
  if (summary) return *summary;
  summary = std::make_unique<TreeNode::Summary>();
  const auto add = [&](uint64_t label, std::span<const Stamp> ops) {
    ++work;
    summary->label = MixLabels(summary->label, label == kUntagged ? kNoLabel : label);
    for (const Stamp op : ops) {
      if (!Raise(summary->bound, op)) summary->label = kMixedLabels;
    }
  };
  for (const TreeNode::Entry& entry : node.entries) {
    if (!node.is_leaf) {
      const TreeNode::Summary& beneath = LastWritesOf(*entry.child, work);
      add(beneath.label, {beneath.bound.data(), beneath.bound.size()});
      continue;
    }
    for (const Chain& chain : static_cast<const Cell&>(*entry.cell).chains) {
      if (!chain.empty()) add(LabelOf(chain.back().tag), {&chain.back().op, 1});
    }
  }
  return *summary;
}

// Checks one tagged read. A suspect is a write with another tag, and is stale unless later writes
// hide it.
//
// A read of a slot that has changed hands has thousands of suspects, and a finding counts once for
// each op. So where the finding is known, a suspect is judged as soon as it is met, and the search
// then passes over all the rows that the same sites wrote. The rest are judged together.
class ReadCheck {
 public:
  ReadCheck(const Index& index, const Task& task, const MemoryAccess& read, Order& order,
            Findings& findings, StalenessRule::Overwritten overwritten)
      : index_(index),
        task_(task),
        read_(read),
        order_(order),
        findings_(findings),
        overwritten_(overwritten) {}

  void Run() {
    const auto skip = [&](uint64_t label, TreeNode* child) {
      if (IsExpected(label) || (is_stale_ && findings_.flooded())) return true;
      return child != nullptr && (HidesOtherTags(*child) || (is_stale_ && IsAllCounted(*child)));
    };
    index_.ForEach(read_.region, skip, [&](const Cell& cell) {
      for (const Chain& chain : cell.chains) {
        const Write* write = LatestWrite(chain, precedes());
        if (write != nullptr && write->tag != 0 && write->tag != read_.tag) {
          Consider({write, &cell.region});
        }
      }
    });
    if (!suspects_.empty()) JudgeTogether();
  }

 private:
  // Each costs a search of its own, so a read whose suspects are hidden soon stops trying.
  static constexpr int kMostInVain = 4;

  struct Precedes {
    bool operator()(const Write& write) const { return order.Precedes(write.op); }

    Order& order;
  };
  Precedes precedes() const { return {order_}; }

  FindingKey KeyOf(Accessor writer) const {
    return {Kind::kStaleRead, read_.accessor.site, writer.site};
  }
  static Doubt DoubtOf(Accessor writer) {
    return writer.approximate ? Doubt::kApproximate : Doubt::kNone;
  }
  bool IsCounted(Accessor writer) const {
    return findings_.IsCounted(KeyOf(writer), order_.time(), DoubtOf(writer));
  }

  bool IsExpected(uint64_t label) const {
    return HasNoTag(label) || (label != kMixedLabels && label == LabelOf(read_.tag));
  }

  bool HidesOtherTags(TreeNode& node) const {
    if (overwritten_ == StalenessRule::Overwritten::kDrop) return false;
    const TreeNode::Summary& last = LastWritesOf(node, *index_.work);
    return IsExpected(last.label) && order_.Covers(last.bound);
  }

  bool IsAllCounted(TreeNode& node) const {
    const auto add = [&](const TreeCell& cell, TreeNode::Authors& authors) {
      for (const Chain& chain : static_cast<const Cell&>(cell).chains) {
        for (const Write& write : chain) {
          ++*index_.work;
          if (write.tag != 0) authors.Add(write.accessor.bits());
        }
      }
    };
    return RegionTree::AllAuthors(
        node, add, [&](uint64_t bits) { return IsCounted(std::bit_cast<Accessor>(bits)); });
  }

  void Consider(Seen suspect) {
    const Accessor writer = suspect.write->accessor;
    if (IsCounted(writer)) {
      is_stale_ = true;
      return;
    }
    const bool is_known = findings_.flooded() || findings_.Find(KeyOf(writer)) != nullptr;
    if (!is_known || in_vain_ == kMostInVain) return suspects_.push_back(suspect);
    Overwrites overwrites = {{suspect.write->op.time, {}}};
    // Whatever hides a byte of both overlaps either, so the smaller will do.
    const bool is_within = geometry::PlainlyContains(read_.region, *suspect.region);
    CollectOverwrites(
        LatestWrites(index_, is_within ? *suspect.region : read_.region, IsEmpty, precedes()),
        overwrites);
    if (!Judge(suspect, overwrites.begin()->second)) ++in_vain_;
  }

  void JudgeTogether() {
    const std::vector<Seen> writes = LatestWrites(index_, read_.region, IsEmpty, precedes());
    // Usually the latest write has the whole region, and hides all the others.
    const Seen& latest =
        *std::ranges::max_element(writes, {}, [](const Seen& s) { return s.write->op.time; });
    if (geometry::PlainlyContains(*latest.region, read_.region)) {
      std::erase_if(suspects_, [&](const Seen& s) {
        return std::ranges::binary_search(latest.write->follows, s.write->op.time);
      });
    }
    Overwrites overwrites;
    for (const Seen& suspect : suspects_) overwrites.try_emplace(suspect.write->op.time);
    CollectOverwrites(writes, overwrites);
    for (const Seen& suspect : suspects_) Judge(suspect, overwrites[suspect.write->op.time]);
  }

  // Returns whether it is surely stale.
  bool Judge(Seen suspect, std::span<const geometry::Region> overwrites) {
    const auto [write, region] = suspect;
    const std::array both = {read_.region, *region};
    const geometry::ByteSearch stale = geometry::FindUncoveredByte(both, overwrites);
    if (stale.outcome == geometry::ByteSearch::Outcome::kNone) return false;
    is_stale_ = true;
    const bool found = stale.outcome == geometry::ByteSearch::Outcome::kFound;
    Witness* witness = findings_.Add(KeyOf(write->accessor), order_.time(),
                                     found ? DoubtOf(write->accessor) : Doubt::kUndecided);
    if (witness == nullptr) return found;
    witness->parties = {
        PartyOf(task_, order_.time(), read_),
        Party::Earlier(write->accessor.site, write->op.time, Role(write->accessor.mode))};
    witness->parties.back().region = write->whole ? *write->whole : *region;
    witness->space = read_.space.number;
    if (found) witness->byte = stale.byte;
    witness->details = {absl::StrCat("the read expects tag ", read_.tag,
                                     ", but the last write left tag ", write->tag)};
    return found;
  }

  const Index& index_;
  const Task& task_;
  const MemoryAccess& read_;
  Order& order_;
  Findings& findings_;
  StalenessRule::Overwritten overwritten_;
  std::vector<Seen> suspects_;  // Those that are still to be judged.
  int in_vain_ = 0;
  bool is_stale_ = false;
};

}  // namespace

struct StalenessRule::Space {
  SpaceId id;
  Index index;
  Shared<Buffer> only_buffer;  // If the space is a placeless buffer's.
};

StalenessRule::StalenessRule(const Tuning& tuning, Findings& findings, Overwritten overwritten)
    : tuning_(tuning), findings_(findings), overwritten_(overwritten) {}
StalenessRule::~StalenessRule() = default;

void StalenessRule::Observe(const Task& task, Order& order) {
  for (const MemoryAccess& read : task.accesses) {
    if (read.tag != 0 && !read.accessor.writes() && !read.accessor.approximate)
      CheckRead(task, read, order);
  }
  for (const MemoryAccess& write : task.accesses) {
    if (write.accessor.writes() && (write.tag != 0 || !IsClearOfTags(write)))
      AddWrite(write, order);
  }
}

// Most writes are nowhere near a tag, and that stays so until a region is added.
bool StalenessRule::IsClearOfTags(const MemoryAccess& write) {
  if (regions_added_ < write.cache.clear_of_tags_until) return true;
  bool overlaps = false;
  if (const auto space = spaces_.find(write.space.number); space != spaces_.end()) {
    space->second->index.ForEachOverlap({write.region, overlaps_}, [&](const Cell&) {
      overlaps = true;
      return false;
    });
  }
  if (!overlaps) write.cache.clear_of_tags_until = regions_added_ + 1;
  return !overlaps;
}

void StalenessRule::CheckRead(const Task& task, const MemoryAccess& read, Order& order) {
  const auto space = spaces_.find(read.space.number);
  if (space != spaces_.end())
    ReadCheck(space->second->index, task, read, order, findings_, overwritten_).Run();
}

void StalenessRule::AddWrite(const MemoryAccess& access, Order& order) {
  auto space = spaces_.find(access.space.number);
  if (space == spaces_.end()) {
    space =
        spaces_
            .emplace(access.space.number,
                     std::make_unique<Space>(Space{access.space, Index(tuning_, overlaps_, work_)}))
            .first;
    if (access.buffer && access.buffer->placeless) space->second->only_buffer = access.buffer;
  }
  Index& index = space->second->index;
  const auto precedes = [&](const Write& write) { return order.Precedes(write.op); };
  if (overwritten_ == Overwritten::kDrop) CutOut(index, access.region, precedes, size_);

  Write write{order.stamp(), access.accessor, access.tag};
  for (const Seen& seen : LatestWrites(index, access.region, HasNoTag, precedes)) {
    if (seen.write->tag != 0) write.follows.push_back(seen.write->op.time);
  }
  // An untagged write matters only for what it hides.
  if (write.tag == 0 && write.follows.empty()) return;
  std::ranges::sort(write.follows);
  write.follows.erase(std::unique(write.follows.begin(), write.follows.end()), write.follows.end());

  const uint64_t insertions = index.insertions();
  Cell& cell = index.FindOrAdd(access.region);
  regions_added_ += index.insertions() - insertions;
  RegionTree::AddLabel(cell, LabelOf(write.tag));
  auto* chain =
      std::ranges::find_if(cell.chains, [&](const Chain& c) { return precedes(c.back()); });
  if (chain == cell.chains.end()) {
    chain = &cell.chains.emplace_back();
  } else if (write.tag == 0 && chain->back().tag == 0 && chain->back().follows == write.follows) {
    return;
  }
  chain->push_back(std::move(write));
  ++size_;
}

void StalenessRule::Retire(const Order& order, const Watermarks& watermarks) {
  std::erase_if(spaces_, [](const auto& entry) {
    const Shared<Buffer>& buffer = entry.second->only_buffer;
    return buffer && buffer->references == 1;
  });
  size_ = 0;
  for (auto& [number, space] : spaces_) {
    const Watermark& watermark = watermarks.Of(space->id);
    const auto retired = [&](const Write& write) { return order.IsWithin(write.op, watermark); };
    const absl::flat_hash_set<Time> tagged = DropOverwritten(space->index, retired);
    const auto hides_nothing = [&](const Write& write) {
      return write.tag == 0 &&
             std::ranges::none_of(write.follows, [&](Time time) { return tagged.contains(time); });
    };

    for (std::unique_ptr<Cell>& taken : space->index.TakeCells()) {
      const std::unique_ptr<Cell> cell = std::move(taken);
      for (Chain& chain : cell->chains) {
        chain.erase(chain.begin(), std::ranges::find_if_not(chain, hides_nothing));
        size_ += chain.size();
        if (!chain.empty()) AddChain(space->index, cell->region, std::move(chain));
      }
    }
  }
}

}  // namespace racecheck::checker
