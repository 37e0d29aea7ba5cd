#include "checker/memory/shadow.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <functional>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "checker/memory/cells.h"
#include "checker/order/prefetch.h"
#include "common/dcheck.h"

namespace racecheck::checker {
namespace {

using Cell = ShadowCell;
using Group = ShadowGroup;

// Indices of a node's summaries.
constexpr size_t kForOthers = 0;
constexpr size_t kForHostAccesses = 1;

uint64_t NewGeneration() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

bool AreAllOf(uint64_t generation, const MemoryAccesses& accesses) {
  for (const MemoryAccess& access : accesses) {
    if (access.cache.shadow_generation != generation) return false;
  }
  return true;
}

// Checks one access against the cells that it overlaps.
class Checker {
 public:
  Checker(const MemoryAccess& access, Order& order, ConflictListener& listener,
          const ShadowCells& cells, geometry::OverlapCache& overlaps, uint64_t& work)
      : access_(access),
        order_(order),
        listener_(listener),
        cells_(cells),
        overlaps_(overlaps),
        work_(work) {}

  // Returns whether the cell's frontier, as far as it matters to the access, precedes it.
  [[gnu::always_inline]] bool CheckCell(Cell& cell) {
    if (Follows(cell)) return true;
    ReportConflicts(cell);
    return false;
  }

  [[gnu::noinline]] void CheckTree(const RegionTree& tree) {
    RegionQuery query(access_.region, overlaps_);
    CheckNode(*tree.root(), query);
  }

 private:
  // Of the summaries that serve the access.
  size_t sort() const { return access_.accessor.host_access ? kForHostAccesses : kForOthers; }

  bool PassesOver(const Group& group) const {
    return access_.accessor.host_access && group.accessor.host_access;
  }

  // Returns whether that is known of every cell beneath the node. If so, it has a summary.
  bool CheckNode(TreeNode& node, RegionQuery& query) {
    const bool writes = access_.accessor.writes();
    const TreeNode::Summary* summary = node.summaries[sort()].get();
    if (summary != nullptr && (summary->has_reads || !writes) && order_.Covers(summary->bound)) {
      return true;
    }
    bool ordered = true;
    for (const TreeNode::Entry& entry : node.entries) {
      if (query.EndsBefore(entry.extent) || is_done_) return false;
      ++work_;
      if (!Matters(entry.extent)) continue;
      const bool may_race = MayRace(entry.extent, query);
      if (!node.is_leaf) {
        ordered &= may_race && !HasNothingNew(*entry.child) && CheckNode(*entry.child, query);
      } else if (Cell& cell = static_cast<Cell&>(*entry.cell); may_race && query.Overlaps(entry)) {
        ordered &= CheckCell(cell);
      } else {
        // A cell between the access's rows joins the summary if it can, or there would be none.
        ordered = ordered && query.Surrounds(entry.extent) && Follows(cell);
      }
    }
    if (ordered) Summarize(node);
    return ordered;
  }

  bool Matters(const Extent& extent) const {
    return access_.accessor.writes() || extent.last_marked != 0;
  }

  bool MayRace(const Extent& extent, RegionQuery& query) const {
    if (!access_.accessor.writes() && !query.MayOverlapMarked(extent)) return false;
    if (!query.MayOverlap(extent)) return false;
    if (extent.label == kMixedLabels) return true;
    return IsOfInterest(std::bit_cast<Accessor>(extent.label));
  }

  bool IsOfInterest(Accessor other) const {
    return Conflicts(access_.accessor, other) &&
           !(has_raced_ && listener_.HasEnough(access_, other));
  }

  // Rows that race from a few sites in turn give every entry mixed labels.
  bool HasNothingNew(TreeNode& node) {
    if (!has_raced_) return false;
    const auto add = [&](const TreeCell& cell, TreeNode::Authors& authors) {
      for (const Group* group = &static_cast<const Cell&>(cell).first_group;
           group != nullptr && !authors.too_many(); group = group->next_in_cell) {
        ++work_;
        authors.Add(group->accessor.bits());
      }
    };
    return RegionTree::AllAuthors(
        node, add, [&](uint64_t bits) { return !IsOfInterest(std::bit_cast<Accessor>(bits)); });
  }

  void Summarize(TreeNode& node) {
    auto summary = std::make_unique<TreeNode::Summary>();
    summary->has_reads = access_.accessor.writes();
    for (const TreeNode::Entry& entry : node.entries) {
      if (!Matters(entry.extent)) continue;
      if (!node.is_leaf) {
        DCHECK(entry.child->summaries[sort()] != nullptr);
        for (const Stamp op : entry.child->summaries[sort()]->bound) {
          order_.Extend(summary->bound, op);
        }
        continue;
      }
      Cell& cell = static_cast<Cell&>(*entry.cell);
      cell.watched[sort()] = true;
      AddTo(summary->bound, cell.writes);
      if (summary->has_reads) AddTo(summary->bound, cell.reads);
    }
    node.summaries[sort()] = std::move(summary);
  }

  [[gnu::always_inline]] bool Follows(Cell& cell) {
    ++work_;
    return Precedes(cell.writes) && (!access_.accessor.writes() || Precedes(cell.reads));
  }

  void AddTo(UpperBound& bound, const Group* frontier) const {
    for (const Group* group = frontier; group != nullptr; group = group->next_on_frontier) {
      if (!PassesOver(*group)) group->ops.AddTo(bound, order_);
    }
  }

  bool Precedes(Group* frontier) {
    for (Group* group = frontier; group != nullptr; group = group->next_on_frontier) {
      if (!PassesOver(*group) && group->ops.FindUnordered(order_)) return false;
    }
    return true;
  }

  std::optional<Stamp> FindRival(Group& group) const {
    const auto is_other = [&](Stamp op) { return !listener_.IsSibling(op); };
    if (const std::optional<Stamp> op = group.ops.FindUnordered(order_, is_other)) return op;
    const auto displaced = cells_.displaced.find(&group);
    if (displaced == cells_.displaced.end()) return std::nullopt;
    for (const auto [op, by] : displaced->second) {
      if (is_other(op) && !order_.Covers(op)) return op;
    }
    return std::nullopt;
  }

  [[gnu::noinline]] void ReportConflicts(Cell& cell) {
    const geometry::ByteSearch shared = overlaps_.FindSharedByte(access_.region, cell.region);
    if (shared.outcome == geometry::ByteSearch::Outcome::kNone) return;
    const auto report = [&](Group* first, Group* Group::* next) {
      for (Group* group = first; group != nullptr && !is_done_; group = group->*next) {
        ++work_;
        if (!Conflicts(access_.accessor, group->accessor)) continue;
        const std::optional<Stamp> op = FindRival(*group);
        if (!op) continue;
        listener_.OnConflict(access_, {group->accessor, *op, cell.region, shared});
        has_raced_ = true;
        is_done_ = listener_.WantsOnlyOne();
      }
    };
    // The frontier is short, and nearly always has one.
    if (listener_.WantsOnlyOne()) {
      report(cell.writes, &Group::next_on_frontier);
      report(cell.reads, &Group::next_on_frontier);
    }
    report(&cell.first_group, &Group::next_in_cell);
  }

  const MemoryAccess& access_;
  Order& order_;
  ConflictListener& listener_;
  const ShadowCells& cells_;
  geometry::OverlapCache& overlaps_;
  uint64_t& work_;
  bool has_raced_ = false;
  bool is_done_ = false;  // The listener wants no more of this access.
};

// Takes off the frontier the groups that the current op follows, and that its write can stand for.
[[gnu::always_inline]] inline void Prune(Group*& frontier, Accessor writer, Order& order,
                                         bool follows_all) {
  for (Group** link = &frontier; *link != nullptr;) {
    Group& group = **link;
    group.on_frontier = writer.host_access
                            ? !group.accessor.host_access || group.ops.FindUnordered(order)
                            : !follows_all && group.ops.FindUnordered(order);
    if (group.on_frontier) {
      link = &group.next_on_frontier;
    } else {
      *link = group.next_on_frontier;
    }
  }
}

[[gnu::always_inline]] inline void DropSummaries(Cell& cell, size_t sort) {
  if (!cell.watched[sort]) return;
  cell.watched[sort] = false;
  for (TreeNode* node = cell.leaf; node != nullptr && node->summaries[sort]; node = node->parent) {
    node->summaries[sort].reset();
  }
}

}  // namespace

Shadow::Shadow(const Tuning& tuning)
    : tuning_(tuning),
      cells_(std::make_unique<ShadowCells>(tuning_, overlaps_, work_)),
      generation_(NewGeneration()) {}
Shadow::~Shadow() = default;

void Shadow::Check(const MemoryAccesses& accesses, Order& order, ConflictListener& listener) {
  follows_frontiers_ = true;
  checked_ = order.time();
  for (const MemoryAccess& access : accesses) {
    if (access.cache.shadow_generation != generation_) {
      std::tie(access.cache.shadow_cell, access.cache.shadow_group) =
          cells_->FindOrAdd(access.space, access.region, access.accessor);
      access.cache.shadow_generation = generation_;
    }
    Cell& cell = *access.cache.shadow_cell;
    if (cell.state == Cell::Neighbours::kOutdated) cells_->Refresh(cell);
    Checker checker(access, order, listener, *cells_, overlaps_, work_);
    if (cell.state == Cell::Neighbours::kTooMany) {
      checker.CheckTree(cell.space->LabelledTree());
      follows_frontiers_ = false;
      continue;
    }
    follows_frontiers_ &= checker.CheckCell(cell);
    for (Cell* other : cell.neighbours) checker.CheckCell(*other);
  }
}

void Shadow::KeepForSiblings(const MemoryAccesses& accesses, Order& order,
                             const ConflictListener& listener) {
  using Displaced = ShadowCells::Displaced;
  for (const MemoryAccess& access : accesses) {
    const Group& group = *access.cache.shadow_group;
    if (group.ops.empty() || listener.IsSibling(group.ops.newest())) continue;
    std::vector<Displaced>& kept = cells_->displaced[&group];
    // No op is a sibling in two kernels, so those of two can stand for it.
    std::erase_if(kept, [&](Displaced each) {
      return !listener.IsSibling(each.by) && order.Covers(each.op);
    });
    group.ops.ForEach([&](Stamp op) { kept.push_back({op, order.stamp()}); });
    std::ranges::sort(kept, std::greater<>(),
                      [](Displaced each) { return std::pair(each.op.time, each.by.time); });
    const auto repeats = std::ranges::unique(kept, {}, [](Displaced each) { return each.op.time; });
    kept.erase(repeats.begin(), repeats.end());
  }
}

void Shadow::Record(const MemoryAccesses& accesses, Order& order) {
  DCHECK(checked_ == order.time() && AreAllOf(generation_, accesses));
  for (const MemoryAccess& access : accesses) {
    Group& group = *access.cache.shadow_group;
    Cell& cell = *access.cache.shadow_cell;
    if (access.accessor.writes()) {
      Prune(cell.writes, access.accessor, order, follows_frontiers_);
      Prune(cell.reads, access.accessor, order, follows_frontiers_);
    }
    group.ops.AddCurrent(order);
    cell.PutOnFrontier(group);
    DropSummaries(cell, kForOthers);
    if (!access.accessor.host_access) DropSummaries(cell, kForHostAccesses);
  }
}

void Shadow::Prefetch(SpaceId space, geometry::Address start, const trace::Access& access,
                      const Order& order) {
  cells_->Prefetch(space, start, access, order);
}

// The pointers may be those of an earlier generation, which does a prefetch no harm.
void Shadow::Prefetch(const MemoryAccess& access) {
  if (access.cache.shadow_cell == nullptr) return;
  __builtin_prefetch(static_cast<const void*>(&access.cache.shadow_cell->writes));
  __builtin_prefetch(&access.cache.shadow_cell->state);
  PrefetchWhole(access.cache.shadow_group);
}

// Builds the cells anew from what is left.
void Shadow::Retire(const Order& order, const Watermarks& watermarks) {
  auto left = std::make_unique<ShadowCells>(tuning_, overlaps_, work_);
  cells_->Drain([&](Cell& cell) {
    const SpaceId space = cell.space->id;
    for (Group* group = &cell.first_group; group != nullptr; group = group->next_in_cell) {
      group->ops.Retire(order, watermarks.Of(space));
      if (group->ops.empty()) continue;
      const auto [kept_cell, kept] = left->FindOrAdd(space, cell.region, group->accessor);
      kept->ops = std::move(group->ops);
      if (group->on_frontier) kept_cell->PutOnFrontier(*kept);
      auto displaced = cells_->displaced.extract(group);
      if (!displaced) continue;
      std::erase_if(displaced.mapped(),
                    [&](auto each) { return order.IsWithin(each.op, watermarks.Of(space)); });
      left->displaced[kept] = std::move(displaced.mapped());
    }
  });
  cells_ = std::move(left);
  generation_ = NewGeneration();
  checked_ = kNoTime;
}

size_t Shadow::size() const { return cells_->group_count(); }

}  // namespace racecheck::checker
