// The store behind Shadow: groups, their cells, and which cells overlap.
//
// Accesses of [0, 64), [32, 96) and [96, 128) make three cells, and the first two list each other
// as neighbours, so later accesses of them search nothing. If an access of the whole buffer then
// overlaps too many cells to list, it lists none and tells none. It only marks their lists
// outdated, and each is rebuilt at that cell's next use.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "checker/job/memory_access.h"
#include "checker/memory/region_tree.h"
#include "checker/order/stamp_sets.h"
#include "checker/order/window.h"

namespace racecheck::checker {

struct ShadowSpace;

struct ShadowGroup {
  Accessor accessor;
  LatestOps ops;
  bool on_frontier = false;
  ShadowGroup* next_on_frontier = nullptr;
  ShadowGroup* next_in_cell = nullptr;
};

// In its tree, a cell is labelled with its accessors, and marked if any of them writes.
struct ShadowCell : TreeCell {
  enum class Neighbours : uint8_t {
    kListed,
    kOutdated,  // A cell with too many neighbours to tell them may have joined them.
    kTooMany,
  };

  void PutOnFrontier(ShadowGroup& group) {
    if (std::exchange(group.on_frontier, true)) return;
    group.next_on_frontier = std::exchange(group.accessor.writes() ? writes : reads, &group);
  }

  // The frontier, as two lists.
  ShadowGroup* writes = nullptr;
  ShadowGroup* reads = nullptr;
  ShadowSpace* space = nullptr;
  std::vector<ShadowCell*> neighbours;  // The cells that it overlaps.
  Neighbours state = Neighbours::kListed;
  std::array<bool, 2> watched{};  // Whether a summary of each sort rests on what it holds.
  ShadowGroup first_group;
};

struct ShadowSpace {
  ShadowSpace(SpaceId space, const Tuning& tuning) : id(space), tree(tuning) {}

  // Brings the tree's labels and marks up to date. Only a cell with no list needs them.
  RegionTree& LabelledTree();

  SpaceId id;
  RegionTree tree;
  std::vector<std::pair<ShadowCell*, Accessor>> unlabelled;
};

class ShadowCells {
 public:
  ShadowCells(const Tuning& tuning, geometry::OverlapCache& overlaps, uint64_t& work)
      : tuning_(tuning), overlaps_(overlaps), work_(work) {}

  // Calls `take` with each cell in order of creation, and frees the cells as it goes. Nothing but
  // destroying it may follow.
  template <class Take>
  void Drain(Take take) {
    slots_ = std::vector<Slot>();
    far_groups_ = {};
    for (auto& [number, space] : spaces_) space.tree.Clear();
    for (; !cells_.empty(); cells_.pop_front()) take(cells_.front());
  }
  size_t group_count() const { return cells_.size() + later_groups_.size(); }

  std::pair<ShadowCell*, ShadowGroup*> FindOrAdd(SpaceId space, const geometry::Region& region,
                                                 Accessor accessor);

  // See Observer::Prefetch.
  void Prefetch(SpaceId space, geometry::Address start, const trace::Access& access,
                const Order& order);

  // Brings the cell's neighbours up to date.
  void Refresh(ShadowCell& cell) const;

  // See Shadow::KeepForSiblings.
  struct Displaced {
    Stamp op;
    Stamp by;  // A phase of the only kernel that may have taken its place.
  };
  absl::flat_hash_map<const ShadowGroup*, std::vector<Displaced>> displaced;

 private:
  struct Slot {
    uint32_t hash = 0;
    uint32_t cell_number = 0;  // From 1, or 0 if the slot is empty.
  };
  struct Upcoming {
    uint32_t hash = 0;
    const ShadowCell* cell = nullptr;
  };

  // The first slot with this hash whose cell `matches`, or the empty one where such a cell belongs.
  template <class Matches>
  Slot& SlotOf(uint32_t hash, Matches matches);
  void GrowSlots();
  ShadowCell& AddCell(SpaceId id, const geometry::Region& region, Accessor accessor);
  ShadowGroup& GroupOf(ShadowCell& cell, Accessor accessor);
  void FindNeighbours(ShadowCell& cell, RegionQuery& query) const;
  void AddNeighbour(ShadowCell& cell, ShadowCell& neighbour) const;

  Tuning tuning_;
  geometry::OverlapCache& overlaps_;
  uint64_t& work_;
  absl::node_hash_map<uint64_t, ShadowSpace> spaces_;
  Window<ShadowCell> cells_;
  Window<ShadowGroup> later_groups_;
  // The cells by space and region. Unlike a library's table, it can be probed before it is needed.
  std::vector<Slot> slots_ = std::vector<Slot>(16);
  // The groups that are too far down their cell's list to look for there.
  absl::flat_hash_map<std::pair<const ShadowCell*, uint64_t>, ShadowGroup*> far_groups_;
  std::array<Upcoming, 16> upcoming_;  // A ring.
  size_t upcoming_count_ = 0;
};

}  // namespace racecheck::checker
