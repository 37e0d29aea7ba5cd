// The store behind Shadow: groups, their cells, and which cells overlap.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "checker/job/footprint.h"
#include "checker/memory/region_index.h"
#include "checker/order/stamp_sets.h"
#include "checker/order/window.h"

namespace racecheck::checker {

struct ShadowCell;
struct ShadowSpace;

struct ShadowGroup {
  ShadowCell* cell = nullptr;
  User user;
  LatestOps ops;
  bool on_frontier = false;
  ShadowGroup* next_on_frontier = nullptr;
  ShadowGroup* next_in_cell = nullptr;
};

// Its label is its user, and it is marked if one writes.
struct ShadowCell : IndexNode {
  struct Neighbour {
    ShadowCell* cell = nullptr;
    ByteSearch shared;
  };
  // Stands for the frontier writes, and perhaps reads, of a whole subtree.
  struct Summary {
    Cover cover;
    bool has_reads = false;
  };

  ShadowCell* above() const { return static_cast<ShadowCell*>(parent); }
  void Unwatch() {
    watched = false;
    summary.reset();
  }
  void PutOnFrontier(ShadowGroup& group) {
    if (std::exchange(group.on_frontier, true)) return;
    group.next_on_frontier = std::exchange(group.user.writes() ? writes : reads, &group);
  }

  bool crowded = false;  // It has no list of neighbours.
  bool watched = false;  // Its summary, or one above it, rests on what it holds.
  // The frontier, as two lists.
  ShadowGroup* writes = nullptr;
  ShadowGroup* reads = nullptr;
  ShadowSpace* space = nullptr;
  size_t born_crowded_seen = 0;
  std::vector<Neighbour> neighbours;
  ShadowGroup* groups = nullptr;
  std::unique_ptr<Summary> summary;
};

struct ShadowSpace {
  SpaceId id;
  RegionIndex<ShadowCell> index;
  // Cells with too many neighbours to tell them. Each other cell catches up when it is next used.
  std::vector<ShadowCell*> born_crowded;
  bool has_summaries = false;
};

class ShadowCells {
 public:
  explicit ShadowCells(uint32_t max_neighbours) : max_neighbours_(max_neighbours) {}

  // In order of creation.
  ShadowGroup& group(size_t i) { return groups_[i]; }
  size_t size() const { return groups_.size(); }

  ShadowGroup& GroupOf(SpaceId space, const Region& region, User user);

  void Prefetch(SpaceId space, Address start, uint64_t size, int link) const;

  // Brings the cell's neighbours up to date.
  void CatchUp(ShadowCell& cell) const {
    if (cell.born_crowded_seen != cell.space->born_crowded.size()) MeetCrowdedCells(cell);
  }

 private:
  struct Shortcut {
    uint64_t hash = 0;
    ShadowCell* cell = nullptr;
  };

  // The shortcut with this hash, or the empty one where it belongs.
  size_t PlaceOf(uint64_t hash) const;
  void GrowShortcuts();
  ShadowCell& CellOf(SpaceId id, const Region& region);
  void FindNeighbours(ShadowCell& cell) const;
  void AddNeighbour(ShadowCell& cell, const ShadowCell::Neighbour& neighbour) const;
  void MeetCrowdedCells(ShadowCell& cell) const;

  uint32_t max_neighbours_;
  absl::node_hash_map<uint64_t, ShadowSpace> spaces_;
  Window<ShadowGroup> groups_;
  // A shortcut past the index, by a hash of space and first run, with linear probing. Of cells with
  // one hash it has the latest.
  std::vector<Shortcut> shortcuts_ = std::vector<Shortcut>(16);
  size_t shortcut_count_ = 0;
  // The groups that are too far down their cell's list to look for there.
  absl::flat_hash_map<std::pair<const ShadowCell*, uint64_t>, ShadowGroup*> far_groups_;
};

}  // namespace racecheck::checker
