#include "checker/memory/cells.h"

#include "absl/container/inlined_vector.h"
#include "checker/order/prefetch.h"
#include "common/dcheck.h"

namespace racecheck::checker {
namespace {

using Neighbours = ShadowCell::Neighbours;

constexpr int kNearGroups = 4;

uint64_t Scramble(uint64_t a, uint64_t b) {
  const auto product =
      static_cast<unsigned __int128>(a ^ 0x9e3779b97f4a7c15) * (b ^ 0xc2b2ae3d27d4eb4f);
  return static_cast<uint64_t>(product >> 64) ^ static_cast<uint64_t>(product);
}

// An access's dimensions give the same hash as its region's axes, unless normalising changed more
// than their order.
template <class Axes>
uint32_t Hash(SpaceId space, geometry::Address start, geometry::Address run_bytes,
              const Axes& axes) {
  uint64_t sum = Scramble(static_cast<uint64_t>(start), static_cast<uint64_t>(run_bytes));
  for (const auto& [count, stride_bytes] : axes) {
    if (count > 1) sum += Scramble(count, stride_bytes);
  }
  return static_cast<uint32_t>(Scramble(sum, space.number));
}

// Outdates the lists of the cells that the query may overlap. A node is swept if no cell beneath it
// has a list, so each is outdated once for each use. Those that the query only surrounds go too,
// or else interleaved rows would keep every node from being swept.
bool Sweep(TreeNode& node, RegionQuery& query, uint64_t& work) {
  if (node.swept) return true;
  bool swept = true;
  for (const TreeNode::Entry& entry : node.entries) {
    if (query.EndsBefore(entry.extent)) return false;
    ++work;
    if (!node.is_leaf) {
      swept &=
          query.MayOverlap(entry.extent) ? Sweep(*entry.child, query, work) : entry.child->swept;
    } else if (auto& cell = static_cast<ShadowCell&>(*entry.cell);
               cell.state != Neighbours::kListed) {
      continue;
    } else if (query.MayOverlap(entry.extent) || query.Surrounds(entry.extent)) {
      cell.state = Neighbours::kOutdated;
    } else {
      swept = false;
    }
  }
  return node.swept = swept;
}

}  // namespace

RegionTree& ShadowSpace::LabelledTree() {
  for (const auto& [cell, accessor] : unlabelled)
    RegionTree::AddLabel(*cell, accessor.bits(), accessor.writes());
  unlabelled.clear();
  return tree;
}

template <class Matches>
inline ShadowCells::Slot& ShadowCells::SlotOf(uint32_t hash, Matches matches) {
  const size_t mask = slots_.size() - 1;
  for (size_t place = hash & mask;; place = (place + 1) & mask) {
    Slot& slot = slots_[place];
    if (slot.cell_number == 0 || (slot.hash == hash && matches(cells_[slot.cell_number - 1]))) {
      return slot;
    }
  }
}

void ShadowCells::GrowSlots() {
  for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
    if (slot.cell_number != 0) SlotOf(slot.hash, [](const ShadowCell&) { return false; }) = slot;
  }
}

std::pair<ShadowCell*, ShadowGroup*> ShadowCells::FindOrAdd(SpaceId space,
                                                            const geometry::Region& region,
                                                            Accessor accessor) {
  if (2 * cells_.size() >= slots_.size()) GrowSlots();
  const uint32_t hash = Hash(space, region.start, region.run_bytes, region.axes);
  Slot& slot = SlotOf(hash, [&](const ShadowCell& cell) {
    return cell.space->id.number == space.number && cell.region == region;
  });
  if (slot.cell_number != 0) {
    ShadowCell& cell = cells_[slot.cell_number - 1];
    return {&cell, &GroupOf(cell, accessor)};
  }
  ShadowCell& cell = AddCell(space, region, accessor);
  slot = {hash, static_cast<uint32_t>(cells_.size())};
  return {&cell, &cell.first_group};
}

ShadowCell& ShadowCells::AddCell(SpaceId id, const geometry::Region& region, Accessor accessor) {
  ShadowSpace& space = spaces_.try_emplace(id.number, id, tuning_).first->second;
  ShadowCell& cell = cells_.emplace_back();
  cell.region = region;
  cell.space = &space;
  cell.first_group.accessor = accessor;

  RegionQuery query(region, overlaps_);
  FindNeighbours(cell, query);
  if (cell.state == Neighbours::kTooMany) Sweep(*space.tree.root(), query, work_);
  for (ShadowCell* other : cell.neighbours) AddNeighbour(*other, cell);

  Extent extent = query.extent();
  extent.label = accessor.bits();
  if (accessor.writes()) extent.last_marked = extent.last;
  space.tree.Insert(cell, extent);
  return cell;
}

ShadowGroup& ShadowCells::GroupOf(ShadowCell& cell, Accessor accessor) {
  ShadowGroup* last_near = &cell.first_group;
  int near = 1;
  for (;
       last_near->accessor != accessor && near < kNearGroups && last_near->next_in_cell != nullptr;
       ++near) {
    last_near = last_near->next_in_cell;
  }
  if (last_near->accessor == accessor) return *last_near;
  ShadowGroup** far = near == kNearGroups ? &far_groups_[{&cell, accessor.bits()}] : nullptr;
  if (far != nullptr && *far != nullptr) return **far;

  ShadowGroup& group = later_groups_.emplace_back();
  group.accessor = accessor;
  group.next_in_cell = std::exchange(last_near->next_in_cell, &group);
  if (far != nullptr) *far = &group;
  cell.space->unlabelled.emplace_back(&cell, accessor);
  return group;
}

// An access's state lies at the end of a chain of pointers. Each call asks for the first link of
// this access's chain, and for the next link of three that came before it.
void ShadowCells::Prefetch(SpaceId space, geometry::Address start, const trace::Access& access,
                           const Order& order) {
  constexpr size_t kCallsPerLink = 4;
  const auto at_link = [&](size_t link) -> Upcoming& {
    return upcoming_[(upcoming_count_ - link * kCallsPerLink) % upcoming_.size()];
  };
  ++upcoming_count_;
  const uint32_t hash = Hash(space, start, access.size, access.dimensions);
  at_link(0) = {hash};
  __builtin_prefetch(&slots_[hash & (slots_.size() - 1)]);

  Upcoming& hashed = at_link(1);
  const Slot& slot = SlotOf(hashed.hash, [](const ShadowCell&) { return true; });
  if (slot.cell_number != 0) PrefetchWhole(hashed.cell = &cells_[slot.cell_number - 1]);

  if (const ShadowCell* cell = at_link(2).cell) PrefetchWhole(cell->reads);
  if (const ShadowCell* cell = at_link(3).cell; cell != nullptr && cell->reads != nullptr) {
    cell->reads->ops.Prefetch(order);
  }
}

void ShadowCells::Refresh(ShadowCell& cell) const {
  DCHECK(cell.state == Neighbours::kOutdated);
  cell.neighbours.clear();
  cell.state = Neighbours::kListed;
  for (TreeNode* node = cell.leaf; node != nullptr && node->swept; node = node->parent) {
    node->swept = false;
  }
  RegionQuery query(cell.region, overlaps_);
  FindNeighbours(cell, query);
}

void ShadowCells::FindNeighbours(ShadowCell& cell, RegionQuery& query) const {
  absl::InlinedVector<ShadowCell*, Tuning().max_neighbours + 1> found;
  cell.space->tree.ForEachOverlap(
      query, [](uint64_t, TreeNode*) { return false; },
      [&](TreeCell& other) {
        if (&other != &cell) found.push_back(static_cast<ShadowCell*>(&other));
        return found.size() <= tuning_.max_neighbours;
      });
  if (found.size() <= tuning_.max_neighbours)
    return cell.neighbours.assign(found.begin(), found.end());
  cell.state = Neighbours::kTooMany;
  cell.neighbours = std::vector<ShadowCell*>();
}

void ShadowCells::AddNeighbour(ShadowCell& cell, ShadowCell& neighbour) const {
  DCHECK(&cell != &neighbour && cell.space == neighbour.space);
  if (cell.state != Neighbours::kListed) return;
  if (cell.neighbours.size() < tuning_.max_neighbours) return cell.neighbours.push_back(&neighbour);
  cell.state = Neighbours::kTooMany;
  cell.neighbours = std::vector<ShadowCell*>();
}

}  // namespace racecheck::checker
