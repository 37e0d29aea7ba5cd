#include "checker/memory/cells.h"

#include <span>

#include "absl/hash/hash.h"
#include "checker/order/prefetch.h"

namespace racecheck::checker {
namespace {

constexpr int kNearGroups = 4;

uint64_t Hash(SpaceId space, Address start, Address run_bytes) {
  return absl::HashOf(space.number, static_cast<uint64_t>(start), static_cast<uint64_t>(run_bytes));
}

}  // namespace

ShadowGroup& ShadowCells::GroupOf(SpaceId space, const Region& region, User user) {
  ShadowCell& cell = CellOf(space, region);
  ShadowGroup** link = &cell.groups;
  int near = 0;
  for (; near < kNearGroups && *link != nullptr; ++near, link = &(*link)->next_in_cell) {
    if ((*link)->user == user) return **link;
  }
  ShadowGroup** far = near == kNearGroups ? &far_groups_[{&cell, user.bits()}] : nullptr;
  if (far != nullptr && *far != nullptr) return **far;

  ShadowGroup& group = groups_.emplace_back();
  group.cell = &cell;
  group.user = user;
  group.next_in_cell = std::exchange(*link, &group);
  if (far != nullptr) *far = &group;
  cell.AddLabel(user.bits());
  if (user.writes()) cell.Mark();
  // A subtree of readers is passed over without being watched, so this cannot stop early.
  for (ShadowCell* above = &cell; above != nullptr && cell.space->has_summaries;
       above = above->above()) {
    above->Unwatch();
  }
  return group;
}

inline size_t ShadowCells::PlaceOf(uint64_t hash) const {
  const size_t mask = shortcuts_.size() - 1;
  size_t place = hash & mask;
  while (shortcuts_[place].cell != nullptr && shortcuts_[place].hash != hash) {
    place = (place + 1) & mask;
  }
  return place;
}

void ShadowCells::GrowShortcuts() {
  for (const Shortcut& shortcut :
       std::exchange(shortcuts_, std::vector<Shortcut>(2 * shortcuts_.size()))) {
    if (shortcut.cell != nullptr) shortcuts_[PlaceOf(shortcut.hash)] = shortcut;
  }
}

void ShadowCells::Prefetch(SpaceId space, Address start, uint64_t size, int link) const {
  const uint64_t hash = Hash(space, start, size);
  if (link == 0) return PrefetchWhole(&shortcuts_[hash & (shortcuts_.size() - 1)]);
  const ShadowCell* cell = shortcuts_[PlaceOf(hash)].cell;
  if (link == 1 || cell == nullptr) return PrefetchWhole(cell);
  PrefetchWhole(cell->groups);
  PrefetchWhole(cell->reads);
  if (cell->parent != nullptr) PrefetchWhole(&cell->parent->subtree_label);
}

ShadowCell& ShadowCells::CellOf(SpaceId id, const Region& region) {
  if (2 * shortcut_count_ >= shortcuts_.size()) GrowShortcuts();
  const uint64_t hash = Hash(id, region.start, region.run_bytes);
  Shortcut& shortcut = shortcuts_[PlaceOf(hash)];
  ShadowCell* const known = shortcut.cell;
  if (known != nullptr && known->space->id.number == id.number && known->region == region)
    return *known;

  ShadowSpace& space = spaces_[id.number];
  space.id = id;
  const auto [cell, added] =
      space.index.FindOrAdd(region, [](ShadowCell& above) { above.Unwatch(); });
  if (known == nullptr) ++shortcut_count_;
  shortcut = {hash, cell};
  if (!added) return *cell;
  cell->space = &space;
  FindNeighbours(*cell);
  if (cell->crowded) space.born_crowded.push_back(cell);
  for (const auto& [other, shared] : cell->neighbours) AddNeighbour(*other, {cell, shared});
  return *cell;
}

void ShadowCells::FindNeighbours(ShadowCell& cell) const {
  cell.neighbours.clear();
  cell.born_crowded_seen = cell.space->born_crowded.size();
  cell.space->index.ForEachOverlap(cell.region, [&](ShadowCell& other, const ByteSearch& shared) {
    if (&other != &cell) AddNeighbour(cell, {&other, shared});
    return !cell.crowded;
  });
}

void ShadowCells::AddNeighbour(ShadowCell& cell, const ShadowCell::Neighbour& neighbour) const {
  if (cell.crowded) return;
  cell.neighbours.push_back(neighbour);
  if (cell.neighbours.size() <= max_neighbours_) return;
  cell.crowded = true;
  cell.neighbours = std::vector<ShadowCell::Neighbour>();
}

void ShadowCells::MeetCrowdedCells(ShadowCell& cell) const {
  const auto news = std::span(cell.space->born_crowded).subspan(cell.born_crowded_seen);
  cell.born_crowded_seen += news.size();
  if (cell.crowded) return;
  if (news.size() > 2 * size_t{max_neighbours_}) return FindNeighbours(cell);
  RegionQuery query(cell.region);
  for (ShadowCell* other : news) {
    if (query.EndsBefore(*other)) continue;
    const ByteSearch shared = query.SharedByte(*other);
    if (shared.outcome != ByteSearch::Outcome::kNone) AddNeighbour(cell, {other, shared});
  }
}

}  // namespace racecheck::checker
