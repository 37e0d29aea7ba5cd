#include "checker/memory/shadow.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/container/node_hash_map.h"
#include "checker/memory/region_index.h"
#include "checker/order/stamp_sets.h"

namespace racecheck::checker {
namespace {

struct Cell;
struct Space;

struct Group {
  Cell* cell = nullptr;
  uint64_t space = 0;
  User user;
  LatestOps ops;
  bool on_frontier = false;
  Group* next_in_cell = nullptr;
};

using Frontier = absl::InlinedVector<Group*, 2>;

struct Neighbour {
  Cell* cell = nullptr;
  ByteSearch shared;
};

// Stands for the frontier writes, and perhaps reads, of a whole subtree.
struct Summary {
  Cover cover;
  bool has_reads = false;
};

struct Cell : IndexNode {
  Cell* above() const { return static_cast<Cell*>(parent); }
  Frontier& frontier(User user) { return user.writes() ? writes : reads; }
  void Unwatch() {
    watched = false;
    summary.reset();
  }

  bool crowded = false;  // It has no list of neighbours.
  bool watched = false;  // Its summary, or one above it, rests on what it holds.
  Frontier writes;
  Frontier reads;
  Space* space = nullptr;
  std::vector<Neighbour> neighbours;
  size_t born_crowded_seen = 0;
  Group* groups = nullptr;
  std::unique_ptr<Summary> summary;
};

struct Space {
  SpaceId id;
  RegionIndex<Cell> index;
  // Cells with too many neighbours to tell them. Each other cell catches up when it is next used.
  std::vector<Cell*> born_crowded;
};

struct GroupKey {
  explicit(false) GroupKey(const Group* group)
      : space(group->space), region(group->cell->region), user(group->user) {}
  GroupKey(uint64_t space, const Region& region, User user)
      : space(space), region(region), user(user) {}

  uint64_t space;
  const Region& region;
  User user;
};

struct GroupHash {
  using is_transparent = void;

  static uint64_t Fold(uint64_t hash, uint64_t value) {
    const auto product = static_cast<unsigned __int128>(hash ^ value) * 0x9e3779b97f4a7c15;
    return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
  }
  size_t operator()(const GroupKey& key) const {
    uint64_t hash = Fold(key.space << 40, static_cast<uint64_t>(key.region.start));
    hash = Fold(hash, key.user.bits() ^ std::rotl(static_cast<uint64_t>(key.region.run_bytes), 20));
    for (const Axis& axis : key.region.axes) hash = Fold(Fold(hash, axis.count), axis.stride_bytes);
    return hash;
  }
};

struct GroupEqual {
  using is_transparent = void;

  bool operator()(const GroupKey& a, const GroupKey& b) const {
    return a.space == b.space && a.user.bits() == b.user.bits() && a.region == b.region;
  }
};

// The groups and their cells, with each cell's neighbours kept up to date on demand.
class Cells {
 public:
  explicit Cells(uint32_t max_neighbours) : max_neighbours_(max_neighbours) {}

  std::deque<Group>& groups() { return groups_; }
  size_t size() const { return by_key_.size(); }

  Group& GroupOf(SpaceId space, const Region& region, User user) {
    const auto found = by_key_.find(GroupKey(space.number, region, user));
    return found != by_key_.end() ? **found : AddGroup(space, region, user);
  }

  void CatchUp(Cell& cell) const {
    if (!cell.crowded && cell.born_crowded_seen != cell.space->born_crowded.size()) {
      MeetCrowdedCells(cell);
    }
  }

 private:
  Group& AddGroup(SpaceId id, const Region& region, User user) {
    Space& space = spaces_[id.number];
    space.id = id;
    const auto [cell, added] = space.index.FindOrAdd(region, [](Cell& above) { above.Unwatch(); });
    if (added) {
      cell->space = &space;
      Introduce(*cell);
    } else {
      // A subtree of readers is passed over without being watched.
      for (Cell* above = cell; above != nullptr; above = above->above()) above->Unwatch();
    }
    Group& group = groups_.emplace_back(Group{cell, id.number, user});
    group.next_in_cell = std::exchange(cell->groups, &group);
    cell->AddLabel(user.bits());
    by_key_.insert(&group);
    return group;
  }

  void Introduce(Cell& cell) const {
    FindNeighbours(cell);
    if (cell.crowded) cell.space->born_crowded.push_back(&cell);
    for (const Neighbour& neighbour : cell.neighbours) {
      AddNeighbour(*neighbour.cell, {&cell, neighbour.shared});
    }
  }

  void FindNeighbours(Cell& cell) const {
    cell.neighbours.clear();
    cell.born_crowded_seen = cell.space->born_crowded.size();
    cell.space->index.ForEachOverlap(cell.region, [&](Cell& other, const ByteSearch& shared) {
      if (&other != &cell) AddNeighbour(cell, {&other, shared});
      return !cell.crowded;
    });
  }

  void AddNeighbour(Cell& cell, const Neighbour& neighbour) const {
    if (cell.crowded) return;
    cell.neighbours.push_back(neighbour);
    if (cell.neighbours.size() <= max_neighbours_) return;
    cell.crowded = true;
    cell.neighbours = std::vector<Neighbour>();
  }

  void MeetCrowdedCells(Cell& cell) const {
    const auto news = std::span(cell.space->born_crowded).subspan(cell.born_crowded_seen);
    if (news.size() > 2 * size_t{max_neighbours_}) return FindNeighbours(cell);
    cell.born_crowded_seen += news.size();
    RegionQuery query(cell.region);
    for (Cell* other : news) {
      if (query.EndsBefore(*other)) continue;
      const ByteSearch shared = query.SharedByte(*other);
      if (shared.outcome != ByteSearch::Outcome::kNone) AddNeighbour(cell, {other, shared});
    }
  }

  uint32_t max_neighbours_;
  absl::node_hash_map<uint64_t, Space> spaces_;
  std::deque<Group> groups_;
  absl::flat_hash_set<Group*, GroupHash, GroupEqual> by_key_;
};

// Checks one footprint against the cells that it overlaps.
class Checker {
 public:
  Checker(const Footprint& footprint, Order& order, ConflictListener& listener, uint64_t& work)
      : footprint_(footprint), order_(order), listener_(listener), work_(work) {}

  // Returns whether the cell's frontier, as far as it matters to the footprint, precedes it.
  bool CheckCell(Cell& cell, const ByteSearch& shared) {
    ++work_;
    if (Precedes(cell.writes) && (!footprint_.user.writes() || Precedes(cell.reads))) return true;
    ReportConflicts(cell, shared);
    return false;
  }

  // Returns whether that is known of every cell in the subtree. If so, extends `cover` over them.
  bool CheckSubtree(IndexNode* node, RegionQuery& query, Cover& cover) {
    if (node == nullptr) return true;
    Cell& cell = static_cast<Cell&>(*node);
    ++work_;
    const bool writes = footprint_.user.writes();
    if (cell.subtree_label != IndexNode::kMixedLabels &&
        cell.subtree_label != IndexNode::kNoLabel) {
      const auto only_user = std::bit_cast<User>(cell.subtree_label);
      if (!writes && !only_user.writes()) return true;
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
    ordered &= shared.outcome != ByteSearch::Outcome::kNone && CheckCell(cell, shared);
    ordered &= CheckSubtree(cell.right, query, own);
    if (!ordered) return false;

    for (const Group* group : cell.writes) group->ops.AddTo(own, order_);
    if (writes) {
      for (const Group* group : cell.reads) group->ops.AddTo(own, order_);
    }
    for (const Stamp op : own) order_.Extend(cover, op);
    cell.watched = true;
    if (cell.left != nullptr && cell.right != nullptr) {
      cell.summary = std::make_unique<Summary>(Summary{std::move(own), writes});
    }
    return true;
  }

 private:
  bool Precedes(const Frontier& frontier) {
    for (Group* group : frontier) {
      if (group->ops.FindUnordered(order_)) return false;
    }
    return true;
  }

  void ReportConflicts(Cell& cell, const ByteSearch& shared) {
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

void PutOnFrontier(Group& group) {
  if (!std::exchange(group.on_frontier, true)) group.cell->frontier(group.user).push_back(&group);
}

}  // namespace

class Shadow::Impl {
 public:
  explicit Impl(const Tuning& tuning)
      : max_neighbours_(tuning.max_neighbours), cells_(std::make_unique<Cells>(max_neighbours_)) {}

  void Check(std::span<const Footprint> footprints, Order& order, ConflictListener& listener) {
    checked_.clear();
    for (const Footprint& footprint : footprints) {
      Group& group = cells_->GroupOf(footprint.space, footprint.region, footprint.user);
      Cell& cell = *group.cell;
      cells_->CatchUp(cell);
      Checker checker(footprint, order, listener, work_);
      bool follows_frontier = false;
      if (cell.crowded) {
        RegionQuery query(cell.region);
        Cover cover;
        checker.CheckSubtree(cell.space->index.root(), query, cover);
      } else {
        follows_frontier =
            checker.CheckCell(cell, {ByteSearch::Outcome::kFound, cell.region.start});
        for (const Neighbour& other : cell.neighbours) checker.CheckCell(*other.cell, other.shared);
      }
      checked_.push_back({&group, follows_frontier});
    }
  }

  void Record(Order& order) {
    for (const auto [group, follows_frontier] : checked_) {
      Cell& cell = *group->cell;
      if (group->user.writes()) {
        Prune(cell.writes, order, follows_frontier);
        Prune(cell.reads, order, follows_frontier);
      }
      group->ops.AddCurrent(order);
      PutOnFrontier(*group);
      for (Cell* above = &cell; above != nullptr && above->watched; above = above->above()) {
        above->Unwatch();
      }
    }
  }

  // Builds the cells anew from what is left.
  void Retire(const Order& order, const Floors& floors) {
    auto left = std::make_unique<Cells>(max_neighbours_);
    for (Group& group : cells_->groups()) {
      const SpaceId space = group.cell->space->id;
      group.ops.Retire(order, floors.Of(space));
      if (group.ops.empty()) continue;
      Group& kept = left->GroupOf(space, group.cell->region, group.user);
      kept.ops = std::move(group.ops);
      if (group.on_frontier) PutOnFrontier(kept);
    }
    cells_ = std::move(left);
  }

  size_t size() const { return cells_->size(); }
  uint64_t work() const { return work_; }

 private:
  struct Checked {
    Group* group;
    bool follows_frontier;
  };

  static void Prune(Frontier& frontier, Order& order, bool follows_all) {
    size_t kept = 0;
    for (Group* group : frontier) {
      group->on_frontier = !follows_all && group->ops.FindUnordered(order);
      if (group->on_frontier) frontier[kept++] = group;
    }
    while (frontier.size() > kept) frontier.pop_back();
  }

  uint32_t max_neighbours_;
  std::unique_ptr<Cells> cells_;
  std::vector<Checked> checked_;
  uint64_t work_ = 0;
};

Shadow::Shadow(const Tuning& tuning) : impl_(std::make_unique<Impl>(tuning)) {}
Shadow::~Shadow() = default;

void Shadow::Check(std::span<const Footprint> footprints, Order& order,
                   ConflictListener& listener) {
  impl_->Check(footprints, order, listener);
}
void Shadow::Record(Order& order) { impl_->Record(order); }
void Shadow::Retire(const Order& order, const Floors& floors) { impl_->Retire(order, floors); }
size_t Shadow::size() const { return impl_->size(); }
uint64_t Shadow::work() const { return impl_->work(); }

}  // namespace racecheck::checker
