#include "checker/memory/shadow.h"

#include <bit>
#include <optional>
#include <tuple>
#include <utility>

#include "checker/memory/cells.h"
#include "checker/order/prefetch.h"

namespace racecheck::checker {
namespace {

using Cell = ShadowCell;
using Group = ShadowGroup;

// Indices of a node's summaries.
constexpr size_t kForOthers = 0;
constexpr size_t kForHostAccesses = 1;

// Checks one footprint against the cells that it overlaps.
class Checker {
 public:
  Checker(const Footprint& footprint, Order& order, ConflictListener& listener,
          geometry::OverlapCache& overlaps, uint64_t& work)
      : footprint_(footprint),
        order_(order),
        listener_(listener),
        overlaps_(overlaps),
        work_(work) {}

  // Returns whether the cell's frontier, as far as it matters to the footprint, precedes it.
  [[gnu::always_inline]] bool CheckCell(Cell& cell) {
    if (Follows(cell)) return true;
    ReportConflicts(cell);
    return false;
  }

  [[gnu::noinline]] void CheckTree(const RegionTree& tree) {
    RegionQuery query(footprint_.region, overlaps_);
    CheckNode(*tree.root(), query);
  }

 private:
  // Of the summaries that serve the footprint.
  size_t sort() const { return footprint_.user.host_access ? kForHostAccesses : kForOthers; }

  bool PassesOver(const Group& group) const {
    return footprint_.user.host_access && group.user.host_access;
  }

  // Returns whether that is known of every cell beneath the node. If so, it has a summary.
  bool CheckNode(TreeNode& node, RegionQuery& query) {
    const bool writes = footprint_.user.writes();
    const TreeNode::Summary* summary = node.summaries[sort()].get();
    if (summary != nullptr && (summary->has_reads || !writes) && order_.Covers(summary->cover)) {
      return true;
    }
    bool ordered = true;
    for (const TreeNode::Entry& entry : node.entries) {
      if (query.EndsBefore(entry.extent)) return false;
      ++work_;
      if (!Matters(entry.extent)) continue;
      const bool may_race = MayRace(entry.extent, query);
      if (!node.is_leaf) {
        ordered &= may_race && CheckNode(*entry.child, query);
      } else if (Cell& cell = static_cast<Cell&>(*entry.cell); may_race && query.Overlaps(cell)) {
        ordered &= CheckCell(cell);
      } else {
        // A cell between the footprint's rows joins the summary if it can, or there would be none.
        ordered = ordered && query.Surrounds(entry.extent) && Follows(cell);
      }
    }
    if (ordered) Summarize(node);
    return ordered;
  }

  bool Matters(const Extent& extent) const {
    return footprint_.user.writes() || extent.last_marked != 0;
  }

  bool MayRace(const Extent& extent, RegionQuery& query) const {
    if (!footprint_.user.writes() && !query.MayOverlapMarked(extent)) return false;
    if (!query.MayOverlap(extent)) return false;
    if (extent.label == kMixedLabels) return true;
    const auto only_user = std::bit_cast<User>(extent.label);
    return Conflicts(footprint_.user, only_user) && !listener_.HasEnough(footprint_, only_user);
  }

  void Summarize(TreeNode& node) {
    auto summary = std::make_unique<TreeNode::Summary>();
    summary->has_reads = footprint_.user.writes();
    for (const TreeNode::Entry& entry : node.entries) {
      if (!Matters(entry.extent)) continue;
      if (!node.is_leaf) {
        for (const Stamp op : entry.child->summaries[sort()]->cover) {
          order_.Extend(summary->cover, op);
        }
        continue;
      }
      Cell& cell = static_cast<Cell&>(*entry.cell);
      cell.watched[sort()] = true;
      AddTo(summary->cover, cell.writes);
      if (summary->has_reads) AddTo(summary->cover, cell.reads);
    }
    node.summaries[sort()] = std::move(summary);
  }

  [[gnu::always_inline]] bool Follows(Cell& cell) {
    ++work_;
    return Precedes(cell.writes) && (!footprint_.user.writes() || Precedes(cell.reads));
  }

  void AddTo(Cover& cover, const Group* frontier) const {
    for (const Group* group = frontier; group != nullptr; group = group->next_on_frontier) {
      if (!PassesOver(*group)) group->ops.AddTo(cover, order_);
    }
  }

  bool Precedes(Group* frontier) {
    for (Group* group = frontier; group != nullptr; group = group->next_on_frontier) {
      if (!PassesOver(*group) && group->ops.FindUnordered(order_)) return false;
    }
    return true;
  }

  [[gnu::noinline]] void ReportConflicts(Cell& cell) {
    const geometry::ByteSearch shared = overlaps_.FindSharedByte(footprint_.region, cell.region);
    if (shared.outcome == geometry::ByteSearch::Outcome::kNone) return;
    for (Group* group = &cell.first_group; group != nullptr; group = group->next_in_cell) {
      ++work_;
      if (!Conflicts(footprint_.user, group->user)) continue;
      if (const std::optional<Stamp> op = group->ops.FindUnordered(order_)) {
        listener_.OnConflict(footprint_, {group->user, *op, cell.region, shared});
      }
    }
  }

  const Footprint& footprint_;
  Order& order_;
  ConflictListener& listener_;
  geometry::OverlapCache& overlaps_;
  uint64_t& work_;
};

// Takes off the frontier the groups that the current op follows, and that its write can stand for.
[[gnu::always_inline]] inline void Prune(Group*& frontier, User writer, Order& order,
                                         bool follows_all) {
  for (Group** link = &frontier; *link != nullptr;) {
    Group& group = **link;
    group.on_frontier = writer.host_access
                            ? !group.user.host_access || group.ops.FindUnordered(order)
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
    : tuning_(tuning), cells_(std::make_unique<ShadowCells>(tuning_, overlaps_, work_)) {}
Shadow::~Shadow() = default;

void Shadow::Check(const Footprints& footprints, Order& order, ConflictListener& listener) {
  follows_frontiers_ = true;
  for (const Footprint& footprint : footprints) {
    if (footprint.shadow_generation != generation_) {
      std::tie(footprint.shadow_cell, footprint.shadow_group) =
          cells_->FindOrAdd(footprint.space, footprint.region, footprint.user);
      footprint.shadow_generation = generation_;
    }
    Cell& cell = *footprint.shadow_cell;
    if (cell.state == Cell::Neighbours::kOutdated) cells_->Refresh(cell);
    Checker checker(footprint, order, listener, overlaps_, work_);
    if (cell.state == Cell::Neighbours::kTooMany) {
      checker.CheckTree(cell.space->LabelledTree());
      follows_frontiers_ = false;
      continue;
    }
    follows_frontiers_ &= checker.CheckCell(cell);
    for (Cell* other : cell.neighbours) checker.CheckCell(*other);
  }
}

void Shadow::Record(const Footprints& footprints, Order& order) {
  for (const Footprint& footprint : footprints) {
    Group& group = *footprint.shadow_group;
    Cell& cell = *footprint.shadow_cell;
    if (footprint.user.writes()) {
      Prune(cell.writes, footprint.user, order, follows_frontiers_);
      Prune(cell.reads, footprint.user, order, follows_frontiers_);
    }
    group.ops.AddCurrent(order);
    cell.PutOnFrontier(group);
    DropSummaries(cell, kForOthers);
    if (!footprint.user.host_access) DropSummaries(cell, kForHostAccesses);
  }
}

void Shadow::Prefetch(SpaceId space, geometry::Address start, const trace::Access& access,
                      const Order& order) {
  cells_->Prefetch(space, start, access, order);
}

// The pointers may be those of an earlier generation, which does a prefetch no harm.
void Shadow::Prefetch(const Footprint& footprint) {
  if (footprint.shadow_cell == nullptr) return;
  __builtin_prefetch(static_cast<const void*>(&footprint.shadow_cell->writes));
  __builtin_prefetch(&footprint.shadow_cell->state);
  PrefetchWhole(footprint.shadow_group);
}

// Builds the cells anew from what is left.
void Shadow::Retire(const Order& order, const Floors& floors) {
  auto left = std::make_unique<ShadowCells>(tuning_, overlaps_, work_);
  cells_->Drain([&](Cell& cell) {
    const SpaceId space = cell.space->id;
    for (Group* group = &cell.first_group; group != nullptr; group = group->next_in_cell) {
      group->ops.Retire(order, floors.Of(space));
      if (group->ops.empty()) continue;
      const auto [kept_cell, kept] = left->FindOrAdd(space, cell.region, group->user);
      kept->ops = std::move(group->ops);
      if (group->on_frontier) kept_cell->PutOnFrontier(*kept);
    }
  });
  cells_ = std::move(left);
  ++generation_;
}

size_t Shadow::size() const { return cells_->group_count(); }

}  // namespace racecheck::checker
