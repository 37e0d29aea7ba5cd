#include "checker/memory/shadow.h"

#include <bit>
#include <optional>
#include <utility>

#include "checker/memory/cells.h"

namespace racecheck::checker {
namespace {

using Cell = ShadowCell;
using Group = ShadowGroup;

// Checks one footprint against the cells that it overlaps.
class Checker {
 public:
  Checker(const Footprint& footprint, Order& order, ConflictListener& listener, uint64_t& work)
      : footprint_(footprint), order_(order), listener_(listener), work_(work) {}

  // Returns whether the cell's frontier, as far as it matters to the footprint, precedes it.
  // `shared` is null for the footprint's own cell.
  [[gnu::always_inline]] bool CheckCell(Cell& cell, const ByteSearch* shared) {
    ++work_;
    if (Precedes(cell.writes) && (!footprint_.user.writes() || Precedes(cell.reads))) return true;
    ReportConflicts(cell, shared != nullptr
                              ? *shared
                              : ByteSearch{ByteSearch::Outcome::kFound, cell.region.start});
    return false;
  }

  // Returns whether that is known of every cell in the subtree. If so, extends `cover` over them.
  bool CheckSubtree(IndexNode* node, RegionQuery& query, Cover& cover) {
    if (node == nullptr) return true;
    Cell& cell = static_cast<Cell&>(*node);
    ++work_;
    const bool writes = footprint_.user.writes();
    if (!writes && !query.MayOverlapMarked(cell))
      return cell.subtree_marked_end == IndexNode::kNoEnd;
    if (cell.subtree_label != IndexNode::kMixedLabels &&
        cell.subtree_label != IndexNode::kNoLabel) {
      const auto only_user = std::bit_cast<User>(cell.subtree_label);
      if (!Conflicts(footprint_.user, only_user) || listener_.HasEnough(footprint_, only_user)) {
        return false;
      }
    }
    if (!query.MayOverlapSubtree(cell)) return false;
    if (cell.summary && (cell.summary->has_reads || !writes) &&
        order_.Covers(cell.summary->cover)) {
      for (const Stamp op : cell.summary->cover) order_.Extend(cover, op);
      return true;
    }

    Cover own;
    bool ordered = CheckSubtree(cell.left, query, own);
    if (query.EndsBefore(cell)) return false;
    const ByteSearch shared = query.SharedByte(cell);
    ordered &= shared.outcome != ByteSearch::Outcome::kNone && CheckCell(cell, &shared);
    ordered &= CheckSubtree(cell.right, query, own);
    if (!ordered) return false;

    AddTo(own, cell.writes);
    if (writes) AddTo(own, cell.reads);
    for (const Stamp op : own) order_.Extend(cover, op);
    cell.watched = cell.space->has_summaries = true;
    if (cell.left != nullptr && cell.right != nullptr) {
      cell.summary = std::make_unique<Cell::Summary>(Cell::Summary{std::move(own), writes});
    }
    return true;
  }

 private:
  void AddTo(Cover& cover, const Group* frontier) const {
    for (const Group* group = frontier; group != nullptr; group = group->next_on_frontier) {
      group->ops.AddTo(cover, order_);
    }
  }

  bool Precedes(Group* frontier) {
    for (Group* group = frontier; group != nullptr; group = group->next_on_frontier) {
      if (group->ops.FindUnordered(order_)) return false;
    }
    return true;
  }

  [[gnu::noinline]] void ReportConflicts(Cell& cell, const ByteSearch& shared) {
    for (Group* group = cell.groups; group != nullptr; group = group->next_in_cell) {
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
  uint64_t& work_;
};

// Takes off the frontier the groups that the current op follows.
[[gnu::always_inline]] inline void Prune(Group*& frontier, Order& order, bool follows_all) {
  for (Group** link = &frontier; *link != nullptr;) {
    Group& group = **link;
    group.on_frontier = !follows_all && group.ops.FindUnordered(order);
    if (group.on_frontier) {
      link = &group.next_on_frontier;
    } else {
      *link = group.next_on_frontier;
    }
  }
}

}  // namespace

Shadow::Shadow(const Tuning& tuning)
    : max_neighbours_(tuning.max_neighbours),
      cells_(std::make_unique<ShadowCells>(max_neighbours_)) {}
Shadow::~Shadow() = default;

void Shadow::Check(const Footprints& footprints, Order& order, ConflictListener& listener) {
  follows_frontiers_ = true;
  for (const Footprint& footprint : footprints) {
    if (footprint.shadow_generation != generation_) {
      footprint.shadow_group = &cells_->GroupOf(footprint.space, footprint.region, footprint.user);
      footprint.shadow_generation = generation_;
    }
    Cell& cell = *footprint.shadow_group->cell;
    cells_->CatchUp(cell);
    Checker checker(footprint, order, listener, work_);
    if (cell.crowded) {
      RegionQuery query(cell.region);
      Cover cover;
      checker.CheckSubtree(cell.space->index.root(), query, cover);
      follows_frontiers_ = false;
      continue;
    }
    follows_frontiers_ &= checker.CheckCell(cell, nullptr);
    for (const Cell::Neighbour& other : cell.neighbours)
      checker.CheckCell(*other.cell, &other.shared);
  }
}

void Shadow::Record(const Footprints& footprints, Order& order) {
  for (const Footprint& footprint : footprints) {
    Group& group = *footprint.shadow_group;
    Cell& cell = *group.cell;
    if (group.user.writes()) {
      Prune(cell.writes, order, follows_frontiers_);
      Prune(cell.reads, order, follows_frontiers_);
    }
    group.ops.AddCurrent(order);
    cell.PutOnFrontier(group);
    for (Cell* above = &cell; above != nullptr && above->watched; above = above->above()) {
      above->Unwatch();
    }
  }
}

void Shadow::Prefetch(SpaceId space, Address start, uint64_t size, int link) const {
  cells_->Prefetch(space, start, size, link);
}

// Builds the cells anew from what is left.
void Shadow::Retire(const Order& order, const Floors& floors) {
  auto left = std::make_unique<ShadowCells>(max_neighbours_);
  for (size_t i = 0; i < cells_->size(); ++i) {
    Group& group = cells_->group(i);
    const SpaceId space = group.cell->space->id;
    group.ops.Retire(order, floors.Of(space));
    if (group.ops.empty()) continue;
    Group& kept = left->GroupOf(space, group.cell->region, group.user);
    kept.ops = std::move(group.ops);
    if (group.on_frontier) kept.cell->PutOnFrontier(kept);
  }
  cells_ = std::move(left);
  ++generation_;
}

size_t Shadow::size() const { return cells_->size(); }

}  // namespace racecheck::checker
