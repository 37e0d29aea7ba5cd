// A cell for each distinct region of one space, found by its region or by what it overlaps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/hash/hash.h"
#include "checker/memory/region_tree.h"

namespace racecheck::checker {

// Cell derives from TreeCell.
template <class Cell>
class RegionIndex {
 public:
  explicit RegionIndex(const Tuning& tuning = {}) : tree_(tuning) {}

  // In order of creation.
  const std::vector<std::unique_ptr<Cell>>& cells() const { return cells_; }

  Cell& FindOrAdd(const geometry::Region& region) {
    Cell& cell = **by_region_.lazy_emplace(&region, [&](const auto& construct) {
      cells_.emplace_back(std::make_unique<Cell>())->region = region;
      construct(cells_.back().get());
    });
    if (cell.leaf == nullptr) {
      tree_.Insert(cell, Extent::Of(region));
      ++insertions_;
    }
    return cell;
  }

  // Searches pass over the cell until FindOrAdd next returns it.
  void Hide(Cell& cell) { tree_.Remove(cell); }
  // How often a cell has been added, or has ceased to be hidden.
  uint64_t insertions() const { return insertions_; }

  // Leaves the index empty. A caller that frees each cell as it refills it never holds two copies.
  std::vector<std::unique_ptr<Cell>> TakeCells() {
    tree_.Clear();
    by_region_ = {};
    return std::exchange(cells_, {});
  }

  // As RegionTree's.
  template <class Skip, class Visit>
  void ForEachOverlap(RegionQuery query, Skip skip, Visit visit) const {
    tree_.ForEachOverlap(query, skip,
                         [&](TreeCell& cell) { return visit(static_cast<Cell&>(cell)); });
  }
  template <class Visit>
  void ForEachOverlap(RegionQuery query, Visit visit) const {
    ForEachOverlap(query, [](uint64_t, TreeNode*) { return false; }, visit);
  }

 private:
  // Both the hash and the equality of cells.
  struct ByRegion {
    using is_transparent = void;

    static const geometry::Region* Of(const geometry::Region* region) { return region; }
    static const geometry::Region* Of(const Cell* cell) { return &cell->region; }
    size_t operator()(const auto* key) const { return absl::HashOf(*Of(key)); }
    bool operator()(const auto* a, const auto* b) const { return *Of(a) == *Of(b); }
  };

  RegionTree tree_;
  std::vector<std::unique_ptr<Cell>> cells_;
  absl::flat_hash_set<Cell*, ByRegion, ByRegion> by_region_;
  uint64_t insertions_ = 0;
};

}  // namespace racecheck::checker
